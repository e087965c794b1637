package preset

import (
	"context"
	"errors"
	"net"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/neterr"
)

// SQL is for a [httpretry.Retrier] whose operation is one whole transaction. It
// works with any driver whose errors have a SQLState method, such as pgx and
// lib/pq. MySQL's driver has none, so it needs a Classify as well.
//
// It retries only what the database has certainly rolled back or never saw: a
// deadlock, a serialization failure, and a connection that was never made. All
// else stops, including a constraint violation, and a connection lost during a
// commit, whose outcome is unknown.
func SQL() httpretry.Policy {
	return httpretry.Policy{
		Name:        "sql",
		MaxAttempts: 10,
		Backoff:     httpretry.Backoff{Initial: 20 * time.Millisecond, Multiplier: 2, Max: 5 * time.Second, Jitter: 1},
		Classify:    classifySQL,
	}
}

type sqlError interface {
	error
	SQLState() string
}

func classifySQL(a httpretry.Attempt) httpretry.Decision {
	if a.Err == nil {
		return noOpinion
	}
	if worthRetrying(a.Err) {
		return retry
	}
	return stop
}

// transientStates are the SQLSTATE codes of a transaction that did not commit and may next time.
var transientStates = []string{
	"40001", // serialization_failure
	"40P01", // deadlock_detected
	"53300", // too_many_connections
	"57P03", // cannot_connect_now: the server is starting or stopping
	"08001", // sqlclient_unable_to_establish_sqlconnection
	"08004", // sqlserver_rejected_establishment_of_sqlconnection
}

// worthRetrying reports whether err is a passing failure after which nothing was committed.
func worthRetrying(err error) bool {
	if fromServer, ok := errors.AsType[sqlError](err); ok {
		return slices.Contains(transientStates, fromServer.SQLState())
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return dns.IsTemporary || dns.IsTimeout
	}
	return neterr.IsDial(err) || timedOutConnecting(err)
}

// timedOutConnecting reports whether err is pgx's connect_timeout, which also
// covers the handshake. Only the type of the error tells it from a timeout in a
// commit, and that type has no method to know it by.
func timedOutConnecting(err error) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		if reflect.TypeOf(err).String() == "*pgconn.ConnectError" {
			return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded)
		}
	}
	return false
}
