package statuspage

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/httpretry/httpretry"
)

const (
	maxRows = 200
	maxText = 260 // a host name and a port
)

// A view is what both formats show.
type view struct {
	Time         time.Time `json:"time"`
	Origins      []origin  `json:"origins"`
	MoreOrigins  int       `json:"moreOrigins,omitempty"`
	Policies     []policy  `json:"policies"`
	MorePolicies int       `json:"morePolicies,omitempty"`
	Events       []event   `json:"events"`
}

type origin struct {
	Origin  string  `json:"origin"`
	Down    bool    `json:"down"`
	Free    float64 `json:"free"`
	Held    int     `json:"held"`
	Waiting int     `json:"waiting"`
}

type policy struct {
	Host     string            `json:"host"` // empty for every other host
	Name     string            `json:"name"`
	Settings map[string]string `json:"settings"`

	Own map[string]string `json:"-"` // the settings that differ from every other host's
}

type event struct {
	Time    time.Time           `json:"time"`
	Kind    httpretry.EventKind `json:"kind"`
	Resume  bool                `json:"resume,omitempty"`
	Policy  string              `json:"policy"`
	Method  string              `json:"method,omitempty"`
	Host    string              `json:"host,omitempty"`
	Attempt int                 `json:"attempt"`
	Status  int                 `json:"status,omitempty"`
	Cause   string              `json:"cause,omitempty"`
	Wait    string              `json:"wait"`
	Reason  httpretry.Reason    `json:"reason,omitempty"`
}

func newView(s httpretry.Status) view {
	v := view{Time: time.Now().UTC(), Origins: []origin{}, Events: []event{}}
	for _, o := range firstRows(s.Origins, &v.MoreOrigins) {
		v.Origins = append(v.Origins, origin{clip(o.Origin), o.Down, math.Floor(o.Free*10) / 10, o.Held, o.Waiting})
	}

	common := settings(s.Policy)
	v.Policies = []policy{{"", clip(s.Policy.Name), common, common}}
	for _, host := range firstRows(slices.Sorted(maps.Keys(s.Hosts)), &v.MorePolicies) {
		all := settings(s.Hosts[host])
		own := maps.Clone(all)
		maps.DeleteFunc(own, func(name, value string) bool { return common[name] == value })
		v.Policies = append(v.Policies, policy{clip(host), clip(s.Hosts[host].Name), all, own})
	}

	for _, e := range s.Recent {
		v.Events = append(v.Events, event{
			e.Time.UTC(), e.Kind, e.Resume, clip(e.Policy), clip(e.Method), clip(e.Host),
			e.Attempt, e.Status, e.Cause, e.Wait.Round(time.Millisecond).String(), e.Reason,
		})
	}
	return v
}

func firstRows[T httpretry.OriginStatus | string](rows []T, more *int) []T {
	*more = max(len(rows)-maxRows, 0)
	return rows[:len(rows)-*more]
}

// settings uses the names of a policy file.
func settings(p httpretry.Policy) map[string]string {
	s := map[string]string{
		"maxAttempts": orOff(p.MaxAttempts),
		"backoff": fmt.Sprintf("initial %v, max %v, multiplier %v, jitter %s",
			p.Backoff.Initial, p.Backoff.Max, p.Backoff.Multiplier, orOff(p.Backoff.Jitter)),
		"maxElapsed":         orOff(p.MaxElapsed),
		"attemptTimeout":     orOff(p.AttemptTimeout),
		"statuses":           list(p.Statuses),
		"methods":            list(p.Methods),
		"idempotencyHeaders": list(p.IdempotencyHeaders),
		"notApplied":         list(p.NotApplied),
		"replayBuffer":       orOff(p.ReplayBuffer),
		"hedgeAfter":         orOff(p.HedgeAfter),
		"readAhead":          orOff(p.ReadAhead),
		"stallTimeout":       orOff(p.StallTimeout),
		"fallbacks":          list(p.Fallbacks),
		"routes":             list(slices.Sorted(maps.Keys(p.Routes))),
		"maxResumes":         orOff(p.MaxResumes),
		"budget":             "off",
		"throttle":           "off",
		"classify":           "none",
	}
	if b := p.Budget; b.Ratio != httpretry.Off {
		s["budget"] = fmt.Sprintf("ratio %v, reserve %d, maxWait %s", b.Ratio, b.Reserve, orOff(b.MaxWait))
	}
	if t := p.Throttle; t != nil && t.Rate != httpretry.Off {
		if s["throttle"] = fmt.Sprint(t.Rate, " a second"); t.Rate == 0 {
			s["throttle"] = "learned rate"
		}
		if t.Burst != 0 {
			s["throttle"] += fmt.Sprint(", burst ", t.Burst)
		}
		if t.MaxWait != 0 {
			s["throttle"] += fmt.Sprint(", maxWait ", t.MaxWait)
		}
		if t.Cost != nil {
			s["throttle"] += ", own cost"
		}
		if t.Tokens != nil {
			s["throttle"] += ", follows tokens"
		}
		if t.Key != nil {
			s["throttle"] += ", own key"
		}
		if t.Store != nil {
			s["throttle"] += ", shared"
		}
	}
	if p.Backoff == (httpretry.Backoff{}) {
		s["backoff"] = "adaptive"
	}
	if p.Classify != nil {
		s["classify"] = "set"
	}
	return s
}

func orOff[T ~int | ~int64 | float64](n T) string {
	if n == httpretry.Off {
		return "off"
	}
	return fmt.Sprint(n)
}

func list[T int | string](items []T) string {
	if len(items) == 0 {
		return "none"
	}
	return clip(strings.Trim(fmt.Sprint(items), "[]"))
}

func clip(s string) string {
	if len(s) > maxText {
		return strings.ToValidUTF8(s[:maxText], "") + "…"
	}
	return s
}
