package httpretry_test

import (
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/policyfile"
	"github.com/httpretry/httpretry/statuspage"
)

// These lists are the exceptions. A new field is on none of them, so it must
// pass every check until someone decides otherwise.
var (
	// notInherited are the fields that a host does not take from Config.Policy.
	notInherited = []string{"Name", "Routes", "Fallbacks"}

	// onlyAfterAFailure are the fields that cannot matter to a GET that succeeds
	// at once, so that it may take the fast path.
	onlyAfterAFailure = []string{
		"Name", "MaxAttempts", "Backoff", "MaxElapsed", "Statuses", "IdempotencyHeaders", "NotApplied", "ReplayBuffer", "Budget",
	}
)

// A field is a setting of Policy, such as Backoff.Max.
type field []reflect.StructField

func fieldsOf(t reflect.Type, parent field) (all []field) {
	for f := range t.Fields() {
		path := slices.Concat(parent, field{f})
		switch {
		case f.Type.Kind() == reflect.Struct:
			all = append(all, fieldsOf(f.Type, path)...)
		case f.Type.Kind() == reflect.Pointer:
			all = append(all, fieldsOf(f.Type.Elem(), path)...)
		default:
			all = append(all, path)
		}
	}
	return all
}

func (f field) String() string {
	if len(f) == 1 {
		return f[0].Name
	}
	return f[0].Name + "." + f[1:].String()
}

// in returns the field of p, and makes the structs on the way to it.
func (f field) in(p *httpretry.Policy) reflect.Value {
	v := reflect.ValueOf(p).Elem()
	for _, step := range f {
		if v.Kind() == reflect.Pointer && v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		v = reflect.Indirect(v).FieldByIndex(step.Index)
	}
	return v
}

// set gives the field a valid value that is not its default. It returns that
// value as a policy file has it, or "" if only Go can express it.
func (f field) set(t *testing.T, p *httpretry.Policy) (yaml string) {
	t.Helper()
	v := f.in(p)
	switch ptr := v.Addr().Interface().(type) {
	case *string:
		*ptr, yaml = "x", "x"
	case *int, *int64:
		v.SetInt(7)
		yaml = "7"
	case *time.Duration:
		*ptr, yaml = 7*time.Second, "7s"
	case *float64:
		*ptr, yaml = 1, "1"
	case *[]int:
		*ptr, yaml = []int{477}, "[477]"
	case *[]string:
		*ptr, yaml = []string{"X"}, "[X]"
		if f[0].Name == "Fallbacks" {
			*ptr, yaml = []string{"https://other.test"}, "[https://other.test]"
		}
	case *map[string]httpretry.Policy:
		*ptr, yaml = map[string]httpretry.Policy{"/": {StallTimeout: time.Second}}, "{/: {stallTimeout: 1s}}"
	case *httpretry.Store:
		*ptr = new(fakeStore)
	default:
		require.Equal(t, reflect.Func, v.Kind(), "give this test a value of type %s", v.Type())
		v.Set(reflect.MakeFunc(v.Type(), func([]reflect.Value) []reflect.Value { return []reflect.Value{reflect.Zero(v.Type().Out(0))} }))
	}
	return yaml
}

func (f field) assertSame(t *testing.T, want, got httpretry.Policy, where string) {
	t.Helper()
	if v := f.in(&got); v.Kind() == reflect.Func {
		assert.False(t, v.IsNil(), where)
	} else {
		assert.Equal(t, f.in(&want).Interface(), v.Interface(), where)
	}
}

// pageFor returns what the status page says of a host that has policy p.
func pageFor(t *testing.T, p httpretry.Policy) string {
	t.Helper()
	w := httptest.NewRecorder()
	transport := build(t, httpretry.Config{Hosts: map[string]httpretry.Policy{"api.test": p}})
	statuspage.New(transport).ServeHTTP(w, httptest.NewRequest("GET", "/?format=json", nil))
	var page struct{ Policies json.RawMessage }
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &page))
	return string(page.Policies)
}

func TestEveryFieldOfPolicyIsWiredUp(t *testing.T) {
	for _, f := range fieldsOf(reflect.TypeFor[httpretry.Policy](), nil) {
		virtual(t, f.String(), func(t *testing.T) {
			var p, unset httpretry.Policy
			yaml := f.set(t, &p)
			f.in(&unset)

			transport := build(t, httpretry.Config{Base: free, Hosts: map[string]httpretry.Policy{"api.test": p}})
			f.assertSame(t, p, transport.Status().Hosts["api.test"], "in Status")
			assert.NotEqual(t, pageFor(t, unset), pageFor(t, p), "on the status page")

			// A GET that allocates nothing has gone straight to the base.
			req := request(t.Context(), "GET", testURL, nil)
			if testing.AllocsPerRun(1, func() { _, _ = transport.RoundTrip(req) }) == 0 {
				assert.Contains(t, onlyAfterAFailure, f[0].Name, "lost on the fast path")
			}

			if !slices.Contains(notInherited, f[0].Name) {
				child := build(t, httpretry.Config{Policy: p, Hosts: map[string]httpretry.Policy{"api.test": unset}})
				f.assertSame(t, p, child.Status().Hosts["api.test"], "inherited")
			}

			if yaml != "" {
				for i := range f {
					name := f[len(f)-1-i].Name
					yaml = fmt.Sprintf("{%c%s: %s}", unicode.ToLower(rune(name[0])), name[1:], yaml)
				}
				file, err := policyfile.Load(strings.NewReader("hosts: {api.test: " + yaml + "}"))
				require.NoError(t, err)
				f.assertSame(t, p, file.Hosts["api.test"], "from a policy file")
			}
		})
	}
}
