// Package policyfile reads policies from YAML or JSON.
//
//	default:
//	  attemptTimeout: 5s
//	hosts:
//	  api.stripe.com: {base: stripe}
//	  "*.internal": {base: quick, maxAttempts: 2}
//	named:
//	  quick:
//	    backoff: {initial: 50ms, jitter: off}
//
// The fields are those of [httpretry.Policy], in lowerCamelCase. One that is
// left out inherits; 0 and off mean none. "base" starts a policy from a named
// one or from a preset. For a call with no limits, write "maxAttempts: unlimited"
// and "maxElapsed: off".
package policyfile

import (
	"fmt"
	"io"

	"github.com/httpretry/httpretry"
)

// File is the policies of one file, all valid.
type File struct {
	Default httpretry.Policy            // for Config.Policy
	Hosts   map[string]httpretry.Policy // for Config.Hosts
	Named   map[string]httpretry.Policy // for a Retrier, say; each has its key as its Name
}

// Load reads a file of at most 1 MiB. An error gives the line of one fault, and
// what is allowed there.
func Load(r io.Reader) (*File, error) {
	file, err := load(r)
	if err != nil {
		return nil, fmt.Errorf("policyfile: %w", err)
	}
	return file, nil
}

func load(r io.Reader) (*File, error) {
	document, err := parse(r)
	if err != nil {
		return nil, err
	}
	l, err := newLoader(rootValue(document))
	if err != nil {
		return nil, err
	}
	if err := l.readFile(); err != nil {
		return nil, err
	}
	if err := l.validate(); err != nil {
		return nil, err
	}
	return l.file, nil
}
