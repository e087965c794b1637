//go:build unix

package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/testkit/daemon"
)

// dashboardQuery returns a panel's query as Grafana would send it.
func dashboardQuery(t *testing.T, title string) string {
	t.Helper()
	text, err := os.ReadFile("../deploy/dashboard.json")
	require.NoError(t, err)
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	require.NoError(t, json.Unmarshal(text, &dashboard))
	for _, panel := range dashboard.Panels {
		if panel.Title == title {
			return strings.NewReplacer("$policy", ".*", "$__rate_interval", "100s").Replace(panel.Targets[0].Expr)
		}
	}
	require.FailNow(t, "no such panel", title)
	return ""
}

// assertValue has promtool check the sum of a query, to one decimal, at a second of the input.
func assertValue(t *testing.T, input map[string]string, query string, second int, want float64) {
	t.Helper()
	var file strings.Builder
	file.WriteString("evaluation_interval: 10s\ntests:\n- interval: 10s\n  input_series:\n")
	for series, values := range input {
		fmt.Fprintf(&file, "  - {series: %q, values: %q}\n", series, values)
	}
	expr := fmt.Sprintf("round(10 * (sum(%s) or vector(0)))", query)
	fmt.Fprintf(&file, "  promql_expr_test:\n  - {expr: %q, eval_time: %ds, exp_samples: [{labels: '{}', value: %.0f}]}\n", expr, second, 10*want)

	path := filepath.Join(t.TempDir(), "test.yml")
	require.NoError(t, os.WriteFile(path, []byte(file.String()), 0o600))
	output, err := daemon.Command(t, "promtool", "test", "rules", path).CombinedOutput()
	require.NoError(t, err, "at %d s: %s", second, output)
}

// In each input, 10 calls a second succeed. The series of a cause is missing until its
// first burst, of 200 at 300 s. The second, of 100, comes at 600 s.
func TestDashboardShowsEveryBurstOnce(t *testing.T) {
	t.Parallel()
	const bursts = "_x30 200+0x29 300+0x30"
	for name, tc := range map[string]struct {
		panel, series string
		first, second float64
	}{
		"failures":    {"Failed calls, by cause", `httpretry_failures_total{policy="api",cause="529"}`, 2, 1},
		"a new route": {"Failed calls, by cause", `httpretry_failures_total{policy="api POST /a",cause="dns"}`, 2, 1},
		"its calls":   {"Calls", `httpretry_calls_total{policy="api POST /a",kind="failed_with_retry"}`, 12, 11},
		"stops":       {"Failures, by why they were not retried", `httpretry_stops_total{policy="api",reason="unsafe"}`, 2, 1},
		"retries":     {"Retries, by cause", `httpretry_retries_total{policy="api",cause="503"}`, 2, 1},
		"bodies":      {"Response bodies that broke or stalled", `httpretry_body_failures_total{policy="api",cause="timeout"}`, 2, 1},
		"a share":     {"Share of calls that fail", `httpretry_failures_total{policy="api",cause="503"}`, 0.2, 0.1},
		"its 429s":    {"Share of calls that fail", `httpretry_failures_total{policy="api",cause="429"}`, 0.2, 0.1},
		"but no 404":  {"Share of calls that fail", `httpretry_failures_total{policy="api",cause="404"}`, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			query := dashboardQuery(t, tc.panel)
			input := map[string]string{`httpretry_calls_total{policy="api",kind="successful_without_retry"}`: "0+100x90", tc.series: bursts}
			quiet := 2*tc.second - tc.first // what the panel shows with no burst
			assertValue(t, input, query, 300, tc.first)
			assertValue(t, input, query, 350, tc.first)
			assertValue(t, input, query, 450, quiet)
			assertValue(t, input, query, 650, tc.second)
		})
	}
}

func TestDashboardTakesNoOldCountForABurst(t *testing.T) {
	t.Parallel()
	const missedScrapes = "5000+0x9 stale _x19 5000+0x30"
	input := map[string]string{
		`httpretry_calls_total{instance="a",policy="api",kind="failed_with_retry"}`: missedScrapes,
		`httpretry_failures_total{instance="a",policy="api",cause="503"}`:           missedScrapes,
		`httpretry_calls_total{instance="b",policy="api",kind="failed_with_retry"}`: "0+0x60",
	}
	assertValue(t, input, dashboardQuery(t, "Failed calls, by cause"), 350, 0)
}
