package policyfile_test

import (
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/policyfile"
)

func load(t *testing.T, text string) *policyfile.File {
	t.Helper()
	f, err := policyfile.Load(strings.NewReader(text))
	require.NoError(t, err, text)
	return f
}

const everyField = `default:
  name: all
  maxAttempts: 3
  backoff: {initial: 1.5s, max: 1m, multiplier: 2, jitter: 0.25}
  maxElapsed: 90s
  attemptTimeout: 5s
  statuses: [429, 503]
  methods: [GET]
  idempotencyHeaders: [Request-Id]
  notApplied: [423]
  replayBuffer: 4MiB
  budget:
    ratio: 0.2
    reserve: 5
    maxWait: 2s
  throttle: {rate: 0.5}
  hedgeAfter: 50ms
  maxResumes: 4
  readAhead: 64KiB
  stallTimeout: 30s
  routes:
    POST /{index}/_search: {methods: [POST]}
`

const everyFieldJSON = "{\n\t\"default\": {\n\t\t" + `"name":"all","maxAttempts":3.0,
		"backoff":{"initial":"1.5s","max":"1m","multiplier":2,"jitter":25e-2},"maxElapsed":"90s","attemptTimeout":"5s",
		"statuses":[429,503],"methods":["GET"],"idempotencyHeaders":["Request-Id"],"notApplied":[423],"replayBuffer":4194304,
		"budget":{"ratio":0.2,"reserve":5,"maxWait":"2s"},"throttle":{"rate":0.5},"hedgeAfter":"50ms","maxResumes":4,
		"readAhead":65536,"stallTimeout":"30s","routes":{"POST /{index}/_search":{"methods":["POST"]}}
	},
	"hosts": null
}`

func TestEveryFieldHoweverTheFileIsSaved(t *testing.T) {
	want := httpretry.Policy{
		Name: "all", MaxAttempts: 3, MaxElapsed: 90 * time.Second, AttemptTimeout: 5 * time.Second,
		Backoff:  httpretry.Backoff{Initial: 1500 * time.Millisecond, Max: time.Minute, Multiplier: 2, Jitter: 0.25},
		Statuses: []int{429, 503}, Methods: []string{"GET"}, IdempotencyHeaders: []string{"Request-Id"}, NotApplied: []int{423},
		ReplayBuffer: 4 << 20, Budget: httpretry.Budget{Ratio: 0.2, Reserve: 5, MaxWait: 2 * time.Second},
		Throttle: &httpretry.Throttle{Rate: 0.5}, HedgeAfter: 50 * time.Millisecond, MaxResumes: 4,
		ReadAhead: 64 << 10, StallTimeout: 30 * time.Second, Routes: map[string]httpretry.Policy{"POST /{index}/_search": {Methods: []string{"POST"}}},
	}
	for field, v := range reflect.ValueOf(want).Fields() {
		assert.Equal(t, field.Name == "Classify" || field.Name == "Fallbacks", v.IsZero(), "the file should be able to set %s", field.Name)
	}
	for _, clean := range []string{everyField, everyFieldJSON} {
		for _, text := range []string{
			clean,
			"\ufeff" + clean,
			"\ufeff# ours\r\n" + strings.ReplaceAll(clean, "\n", "\r\n"),
			"\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00", // UTF-16
			"---\n" + strings.ReplaceAll(clean, "\n", "  # why\n\n") + "\n---\n",
			strings.NewReplacer(": 3\n", ": \"3\"\n", "429", `"429"`, "0.25", "' 0.25 '", "[423]", "423").Replace(clean),
		} {
			assert.Equal(t, want, load(t, text).Default, text)
		}
	}
}

func TestZeroAndOffMeanNone(t *testing.T) {
	const off = httpretry.Off
	for _, none := range []string{"0", "off", "Off", `"0"`, `"off"`, "false"} {
		f := load(t, strings.ReplaceAll(`default: {attemptTimeout: X, replayBuffer: X, hedgeAfter: X, maxResumes: X, statuses: X, methods: [],
  backoff: {jitter: X}, budget: {ratio: X, maxWait: 0s}, throttle: {rate: X}}
hosts: {a.test: {budget: X, throttle: X}}`, "X", none))
		assert.Equal(t, httpretry.Policy{
			AttemptTimeout: off, ReplayBuffer: off, HedgeAfter: off, MaxResumes: off, Statuses: []int{}, Methods: []string{},
			Backoff: httpretry.Backoff{Jitter: off}, Budget: httpretry.Budget{Ratio: off, MaxWait: off}, Throttle: &httpretry.Throttle{Rate: off},
		}, f.Default)
		assert.Equal(t, httpretry.Policy{Budget: httpretry.Budget{Ratio: off}, Throttle: &httpretry.Throttle{Rate: off}}, f.Hosts["a.test"])
	}
}

func TestACallWithNoLimits(t *testing.T) {
	want := httpretry.Policy{MaxAttempts: httpretry.Unlimited, MaxElapsed: httpretry.Off}
	for _, text := range []string{
		"default: {maxAttempts: unlimited, maxElapsed: off}",
		"default: {maxAttempts: Unlimited, maxElapsed: Off}",
		`{"default": {"maxAttempts": "unlimited", "maxElapsed": false}}`,
	} {
		assert.Equal(t, want, load(t, text).Default, text)
	}
}

func TestMerges(t *testing.T) {
	f := load(t, `
named:
  first: &first {maxAttempts: 1, maxResumes: 1}
  second: &second {<<: {hedgeAfter: 2s}, maxAttempts: 2, readAhead: 2}
hosts:
  a.test: {<<: [*first, *second], maxResumes: 3}
  "1": {maxAttempts: 4}
  2: {maxAttempts: 5}
  <<: {1: {maxAttempts: 9}, 2: {maxAttempts: 9}, 3: {maxAttempts: 6}}
`)
	assert.Equal(t, map[string]httpretry.Policy{
		"a.test": {MaxAttempts: 1, MaxResumes: 3, HedgeAfter: 2 * time.Second, ReadAhead: 2},
		"1":      {MaxAttempts: 4},
		"2":      {MaxAttempts: 5},
		"3":      {MaxAttempts: 6},
	}, f.Hosts)
}

// The YAML library's Decode refuses this file as "excessive aliasing".
func TestManyHostsShareALargePolicy(t *testing.T) {
	routes := lines(60, "      POST /r%d: {methods: [POST], maxAttempts: %d}")
	f := load(t, "named:\n  p: &p\n    routes:\n"+routes+"hosts:\n"+lines(300, "  h%[1]d: *p"))
	assert.Len(t, f.Hosts, 300)
	assert.Len(t, f.Hosts["h299"].Routes, 60)
}

func TestAnErrorLeavesOutAFallbacksSecrets(t *testing.T) {
	_, err := policyfile.Load(strings.NewReader("hosts:\n  a.test:\n    fallbacks: https://me:secret@b.test?key=secret"))
	require.ErrorContains(t, err, `line 3: hosts.a.test.fallbacks[0] is "https://...@b.test?..."`)
	assert.NotContains(t, err.Error(), "secret")
}

func TestBases(t *testing.T) {
	f := load(t, `
hosts:
  a.test: {maxAttempts: 2, base: patient, throttle: {rate: 9}}
  b.test: {base: stripe}
  c.test: &shared {maxResumes: 1, hedgeAfter: 1s}
  d.test: {<<: *shared, maxResumes: 2}
  e.test:
named:
  patient: {base: quick, backoff: {max: 1m}}
  quick: {maxAttempts: 9, backoff: {initial: 1ms}, throttle: on}
  stripe: {base: stripe, maxAttempts: 7}
`)
	backoff := httpretry.Backoff{Initial: time.Millisecond, Max: time.Minute}
	assert.Equal(t, httpretry.Policy{MaxAttempts: 2, Backoff: backoff, Throttle: &httpretry.Throttle{Rate: 9}}, f.Hosts["a.test"])
	assert.Equal(t, httpretry.Policy{Name: "patient", MaxAttempts: 9, Backoff: backoff, Throttle: &httpretry.Throttle{}}, f.Named["patient"])
	assert.Equal(t, 7, f.Hosts["b.test"].MaxAttempts)
	assert.NotNil(t, f.Hosts["b.test"].Classify)
	assert.Equal(t, httpretry.Policy{MaxResumes: 2, HedgeAfter: time.Second}, f.Hosts["d.test"])
	assert.Contains(t, f.Hosts, "e.test")
	assert.Equal(t, "stripe", load(t, "default: {base: stripe}").Default.Name, "as in Go")
	assert.Zero(t, load(t, "# nothing yet\n").Default)
}

func TestErrorsGiveTheLineAndWhatIsAllowed(t *testing.T) {
	for text, want := range map[string]string{
		"defaults: {}":                            `line 1: unknown key "defaults"; want one of default, hosts, named`,
		"default:\n  maxattempts: 3":              `line 2: unknown key "default.maxattempts"; want one of attemptTimeout, backoff, base,`,
		"default:\n  backoff:\n    min: 1s":       `line 3: unknown key "default.backoff.min"; want one of initial, jitter, max, multiplier`,
		"default:\n  maxElapsed: 30":              `line 2: default.maxElapsed is "30"; want a positive duration with a unit`,
		"default:\n  attemptTimeout: -1ns":        `line 2: default.attemptTimeout is "-1ns"; want a positive duration`,
		"default:\n  maxAttempts: 0":              `line 2: default.maxAttempts is "0"; want 1 or more (1 never retries)`,
		"default:\n  maxAttempts: 2.5":            `line 2: default.maxAttempts is "2.5"; want a positive whole number`,
		"default:\n  maxAttempts:":                `line 2: default.maxAttempts is empty; want`,
		"default:\n  maxResumes: -1":              `line 2: default.maxResumes is "-1"; want`,
		"default:\n  backoff: 1s":                 `line 2: default.backoff is "1s"; want a mapping with any of initial, jitter,`,
		"default:\n  backoff: {jitter: 50}":       `line 2: default.backoff.jitter is "50"; want a fraction between 0 and 1, or off`,
		"default:\n  backoff:\n    jitter: 0,5":   `line 3: default.backoff.jitter is "0,5"; want a fraction between 0 and 1, such as 0.5`,
		"default:\n  budget: {ratio: .nan}":       `line 2: default.budget.ratio is ".nan"; want`,
		"default:\n  statuses:\n  - 503\n  - 200": `line 4: default.statuses[1] is "200"; want a status from 400 to 599`,
		"default:\n  methods: GET, PUT":           `line 2: default.methods[0] is "GET, PUT"; want a method such as GET`,
		"default:\n  replayBuffer: 1MB":           `line 2: default.replayBuffer is "1MB"; want a number of bytes, or of KiB`,
		"default:\n  throttle: 10":                `line 2: default.throttle is "10"; want on, off, or a mapping`,
		"default:\n  base: strip":                 `line 2: default.base is "strip"; want a policy under named, or one of the presets: anthropic, github,`,
		"named:\n  a: {base: b}\n  b: {base: a}":  `line 3: named.b.base is "a"; want a base that is not circular`,
		"named:\n  a: {base: a}":                  `line 2: named.a.base is "a"; want a base that is not circular`,
		"hosts:\n  a.test:\n  https://b.test:":    `line 3: a key of hosts is "https://b.test"; want "host", "host:port" or "*.suffix"`,
		"hosts:\n  A.test:\n  a.test:":            `line 3: a key of hosts is "a.test"; want one key for each host`,
		"hosts:\n  a.test:\n  a.test:":            `line 3: "hosts.a.test" is given twice, first on line 2`,
		"hosts:\n  - a.test":                      `line 1: hosts is a list; want a mapping`,
		"hosts:\n  *.internal: {}":                `line 2: did not find expected alphabetic or numeric character (a key that starts with * needs quotes)`,
		"":                                        `the file is empty; want policies, or {}`,
		"```yaml\ndefault: {}\n```":               `line 1: found character that cannot start any token (the file has a Markdown fence)`,
		"default:\n  name:\u00a0a\n  base: sql":   `line 3: mapping values are not allowed in this context (the file has a no-break space`,
		"hosts: {a.test: stripe}":                 `line 1: hosts.a.test is "stripe"; want a mapping, such as {base: stripe}`,
		"default: {statuses: [5xx]}":              `line 1: default.statuses[0] is "5xx"; want a status from 400 to 599, in a list`,
		"default:\n  statuses:":                   `line 2: default.statuses is empty; want a list, or [] for none`,
		"default: {throttle: {rate: 9/m}}":        `line 1: default.throttle.rate is "9/m"; want a number of requests a second`,
		"- default":                               `line 1: the file is a list; want a mapping`,
		"default: {}\n---\nhosts: {}":             `line 2: a second document begins`,
		"default:\n\tmaxAttempts: 3":              `line 2: found character that cannot start any token (YAML is indented with spaces, not tabs)`,

		"// ours\n{\n  \"default\": {}\n}":                  `(a comment starts with #, not //)`,
		"default:\n  maxAttempts: off":                      `line 2: default.maxAttempts is "off"; want 1 or more (1 never retries), or unlimited`,
		"default:\n  maxAttempts: -1":                       `line 2: default.maxAttempts is "-1"; want a positive whole number, or unlimited`,
		"default:\n  maxElapsed: 0":                         `line 2: default.maxElapsed is "0"; want a positive duration with a unit, such as 250ms, 1.5s or 2m, or off for no limit`,
		"default:\n  maxElapsed: 0s":                        `line 2: default.maxElapsed is "0s"; want a positive duration`,
		"default:\n  maxElapsed: unlimited":                 `or off for no limit`,
		"default:\n  <<: 1":                                 `line 1: default is "1"; want a mapping`,
		"named:\n  a: {base: b}\n  b:\n    statuses: 200":   `line 4: named.b.statuses[0] is "200"`,
		"hosts:\n  a:\n    <<:\n      budget: {ratio: 2}":   `line 4: hosts.a.budget.ratio is "2"`,
		"default:\n  backoff: {initial: 2s, max: 1s}":       `line 2: default.backoff.max is "1s"; want at least backoff.initial, 2s`,
		"default:\n  base: sql\n  backoff: {initial: 100s}": `line 1: default.backoff.max is 5s, from its base; want at least`,
	} {
		f, err := policyfile.Load(strings.NewReader(text))
		assert.ErrorContains(t, err, want)
		assert.Nil(t, f)
	}
	_, err := policyfile.Load(iotest.ErrReader(io.ErrClosedPipe))
	require.ErrorIs(t, err, io.ErrClosedPipe)
}

// lines repeats a format, which is given each number below n and the next.
func lines(n int, format string) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format+"\n", i, i+1)
	}
	return b.String()
}

type spaces struct{}

func (spaces) Read(p []byte) (int, error) { return copy(p, strings.Repeat(" ", len(p))), nil }

var bombs = map[string]string{
	"merges": "named:\n  p: &m0 {maxAttempts: 2}\n" + lines(30, "  p%[1]d: &m%[2]d {<<: [*m%[1]d, *m%[1]d, *m%[1]d]}"),
	"lists":  "default: &p {statuses: [" + strings.Repeat("503,", 250) + "503]}\nhosts:\n" + lines(20_000, "  h%[1]d: *p"),
	"bases":  "named:\n  p: {statuses: [" + strings.Repeat("503,", 250) + "503]}\nhosts:\n" + lines(20_000, "  h%[1]d: {base: p}"),
	"text":   "default: &p {methods: [" + strings.Repeat("A", 500_000) + "]}\nhosts:\n" + lines(20_000, "  h%[1]d: *p"),
	"texts":  "named:\n  p: {methods: [" + strings.Repeat("A", 500_000) + "]}\nhosts:\n" + lines(20_000, "  h%[1]d: {base: p}"),
	"itself": "default: &p {<<: *p}",
}

func TestLimits(t *testing.T) {
	_, err := policyfile.Load(spaces{})
	require.ErrorContains(t, err, "over the limit of 1 MiB")
	assert.Len(t, load(t, "hosts:\n"+lines(30_000, "  h%d: {maxAttempts: %d}")).Hosts, 30_000)

	for name, bomb := range bombs {
		_, err := policyfile.Load(strings.NewReader(bomb))
		require.Error(t, err, name)
		assert.Regexp(t, `^policyfile: line \d+: .*(aliases|at most)`, err.Error(), name)
	}
}

func FuzzLoad(f *testing.F) {
	for _, seed := range []string{everyField, everyFieldJSON, "named: {a: &a {base: sql}}\nhosts: {b: {<<: [*a], base: a}}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		file, err := policyfile.Load(strings.NewReader(text))
		if err != nil {
			assert.NotContains(t, err.Error(), "\n")
			return
		}
		require.NoError(t, httpretry.Wrap(nil).SetPolicies(file.Default, file.Hosts))
	})
}

func BenchmarkLoad(b *testing.B) {
	files := map[string]string{}
	for _, hosts := range []int{10, 100, 1000, 10_000} {
		files[fmt.Sprint(hosts, " hosts")] = "hosts:\n" + lines(hosts, "  h%d.test: {base: stripe, maxAttempts: %d, backoff: {initial: 1s}}")
	}
	for name, bomb := range bombs {
		files["bomb of "+name] = bomb
	}
	for name, text := range files {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, _ = policyfile.Load(strings.NewReader(text))
			}
		})
	}
}

func TestEveryEscapeOfJSON(t *testing.T) {
	f, err := policyfile.Load(strings.NewReader(`{"default": {"name": "a\ud83d\ude00\/\u00e9\\ud83d\"b"}}`))
	require.NoError(t, err)
	assert.Equal(t, `a😀/é\ud83d"b`, f.Default.Name)

	_, err = policyfile.Load(strings.NewReader(`{"default": {"name": "\ud83d\ude00",}}`))
	require.ErrorContains(t, err, "not valid JSON")
}

func TestRoutesAndFallbacks(t *testing.T) {
	f := load(t, `
named:
  api:
    fallbacks: https://eu.test
    routes: {/a: {methods: off}}
hosts:
  us.test:
    base: api
    routes:
      /a: {maxAttempts: 2}
      GET /b/{rest...}: {base: sql, fallbacks: []}
`)
	host := f.Hosts["us.test"]
	assert.Equal(t, []string{"https://eu.test"}, host.Fallbacks)
	assert.Equal(t, []string{}, host.Routes["/a"].Methods)
	assert.Equal(t, 2, host.Routes["/a"].MaxAttempts)
	assert.Zero(t, f.Named["api"].Routes["/a"].MaxAttempts)
	assert.Equal(t, 10, host.Routes["GET /b/{rest...}"].MaxAttempts)
	assert.Len(t, f.Named["api"].Routes, 1)

	for text, want := range map[string]string{
		"default:\n  routes:\n    /ok: {}\n    GET /{: {}":                                            `line 4: a key of default.routes is "GET /{"; want a pattern`,
		"default: {routes: {'GET /{a}/x': {}}}\nhosts:\n  a.test:\n    routes:\n      GET /x/{b}: {}": `line 5: a key of hosts.a.test.routes is "GET /x/{b}"; want a pattern such as "GET /items/{id}", but pattern "GET /x/{b}" conflicts with pattern "GET /{a}/x"`,
		"hosts: {a.test: {routes: off}}\ndefault: {routes: {/a: {}}}":                                 "a host cannot turn off the routes of default",
		"named:\n  n:\n    routes:\n      nope: {}":                                                   `line 4: a key of named.n.routes is "nope"`,
		"default:\n  routes:\n    /A:\n      maxAttempts: off":                                        `line 4: default.routes./A.maxAttempts is "off"`,
		"default:\n  routes:\n    /a:\n      routes: {/b: {}}":                                        "line 4: default.routes./a.routes is a mapping; want none, since routes do not nest",
		"default:\n  fallbacks: [https://b.test]":                                                     `line 2: default.fallbacks[0] is "https://b.test"; want none here`,
		"hosts:\n  a.test:\n    fallbacks:\n    - https://b.test\n    - b.test":                       `line 5: hosts.a.test.fallbacks[1] is "b.test"; want an origin`,
		"named: {n: {fallbacks: https://b.test}}\nhosts:\n  '*.test': {base: n}":                      `line 3: hosts.*.test.fallbacks[0] is "https://b.test"; want none here`,
	} {
		_, err := policyfile.Load(strings.NewReader(text))
		assert.ErrorContains(t, err, want)
	}
}
