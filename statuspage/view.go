package statuspage

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/httpretry/httpretry"
)

// maxRows bounds each list, since a crawler can be in trouble with thousands of hosts.
const maxRows = 200

// A view is what both formats show. Each More field counts the rows that were left out.
type view struct {
	Time          time.Time  `json:"time"`
	Origins       []origin   `json:"origins"`
	MoreOrigins   int        `json:"moreOrigins,omitempty"`
	Quotas        []quota    `json:"quotas"`
	MoreQuotas    int        `json:"moreQuotas,omitempty"`
	Stores        []store    `json:"stores"`
	MoreStores    int        `json:"moreStores,omitempty"`
	Fallbacks     []fallback `json:"fallbacks"`
	MoreFallbacks int        `json:"moreFallbacks,omitempty"`
	Retired       []retired  `json:"retired"`
	MoreRetired   int        `json:"moreRetired,omitempty"`
	Metrics       []metrics  `json:"metrics"`
	MoreMetrics   int        `json:"moreMetrics,omitempty"`
	Policies      []policy   `json:"policies"`
	MorePolicies  int        `json:"morePolicies,omitempty"`
	MoreRoutes    int        `json:"moreRoutes,omitempty"`
	Events        []event    `json:"events"`

	Summary summary `json:"-"`
}

type origin struct {
	Origin  string    `json:"origin"`
	Route   string    `json:"route,omitempty"`
	Down    bool      `json:"down"`
	Since   time.Time `json:"since,omitzero"`
	Cause   string    `json:"cause,omitempty"`
	Free    float64   `json:"free"`
	Held    int       `json:"held"`
	Waiting int       `json:"waiting"`
}

type quota struct {
	Origin      string    `json:"origin"`
	Policy      string    `json:"policy"`
	Since       time.Time `json:"since,omitzero"`
	PausedUntil time.Time `json:"pausedUntil,omitzero"`
	Rate        float64   `json:"rate,omitempty"`
	Waiting     int       `json:"waiting"`
	MaxInFlight int       `json:"maxInFlight,omitempty"`
}

type store struct {
	Policy string    `json:"policy"`
	Since  time.Time `json:"since"`
	Cause  string    `json:"cause"`
}

type fallback struct {
	Host  string    `json:"host"`
	Route string    `json:"route,omitempty"`
	Using string    `json:"using"`
	Since time.Time `json:"since"`
}

type retired struct {
	Origin string    `json:"origin"`
	Count  int       `json:"count"`
	Since  time.Time `json:"since"`
	Last   time.Time `json:"last"`
}

type metrics struct {
	Policy string `json:"policy"`
	counts
}

// counts has the fields of httpretry.Metrics.
type counts struct {
	SuccessfulWithoutRetry int64                      `json:"successfulWithoutRetry"`
	SuccessfulWithRetry    int64                      `json:"successfulWithRetry"`
	FailedWithoutRetry     int64                      `json:"failedWithoutRetry"`
	FailedWithRetry        int64                      `json:"failedWithRetry"`
	Retries                map[string]int64           `json:"retries,omitempty"`
	Failures               map[string]int64           `json:"failures,omitempty"`
	BodyFailures           map[string]int64           `json:"bodyFailures,omitempty"`
	Stops                  map[httpretry.Reason]int64 `json:"stops,omitempty"`
	WaitSeconds            float64                    `json:"waitSeconds"`
	Waiting                int                        `json:"waiting"`
}

func (c counts) Failed() int64 { return c.FailedWithoutRetry + c.FailedWithRetry }

func newView(s httpretry.Status) view {
	v := view{Time: time.Now().UTC(), Summary: summarize(s)}

	// What stops calls altogether must not be among the rows that are left out.
	origins := toFront(s.Origins, func(o httpretry.OriginStatus) bool { return o.Down })
	quotas := toFront(s.Quotas, func(q httpretry.QuotaStatus) bool { return !q.PausedUntil.IsZero() })

	v.Origins = rows(origins, &v.MoreOrigins, func(o httpretry.OriginStatus) origin {
		return origin{clip(o.Origin), clip(o.Route), o.Down, o.Since.UTC(), o.Cause, math.Floor(o.Free*10) / 10, o.Held, o.Waiting}
	})
	v.Quotas = rows(quotas, &v.MoreQuotas, func(q httpretry.QuotaStatus) quota {
		return quota{clip(q.Origin), clip(q.Policy), q.Since.UTC(), q.PausedUntil.UTC(), q.Rate, q.Waiting, q.MaxInFlight}
	})
	v.Stores = rows(s.Stores, &v.MoreStores, func(s httpretry.StoreStatus) store {
		return store{clip(s.Policy), s.Since.UTC(), s.Cause}
	})
	v.Fallbacks = rows(s.Fallbacks, &v.MoreFallbacks, func(f httpretry.FallbackStatus) fallback {
		return fallback{clip(f.Host), clip(f.Route), clip(f.Using), f.Since.UTC()}
	})
	v.Retired = rows(s.Retired, &v.MoreRetired, func(r httpretry.RetiredStatus) retired {
		return retired{clip(r.Origin), r.Count, r.Since.UTC(), r.Last.UTC()}
	})
	v.Metrics = firstRows(usedPolicies(s.Metrics), &v.MoreMetrics)
	v.addPolicies(s)
	v.Events = rows(s.Recent, new(int), newEvent)
	return v
}

// usedPolicies lists the policies that have had a call, those with the most failures first.
func usedPolicies(all map[string]httpretry.Metrics) []metrics {
	used := []metrics{}
	for name, m := range all {
		if c := counts(m); c.SuccessfulWithoutRetry+c.SuccessfulWithRetry+c.Failed() > 0 || c.Waiting > 0 {
			used = append(used, metrics{clip(name), c})
		}
	}
	slices.SortFunc(used, func(a, b metrics) int {
		return cmp.Or(cmp.Compare(b.Failed(), a.Failed()), cmp.Compare(a.Policy, b.Policy))
	})
	return used
}

// toFront returns all with the urgent rows first, and otherwise in the same order.
func toFront[T any](all []T, urgent func(T) bool) []T {
	var front, rest []T
	for _, row := range all {
		if urgent(row) {
			front = append(front, row)
		} else {
			rest = append(rest, row)
		}
	}
	return append(front, rest...)
}

func firstRows[T any](all []T, more *int) []T {
	*more = max(len(all)-maxRows, 0)
	return all[:len(all)-*more]
}

// rows converts the first rows of all. It never returns nil, which JSON shows as null.
func rows[From, To any](all []From, more *int, convert func(From) To) []To {
	converted := []To{}
	for _, row := range firstRows(all, more) {
		converted = append(converted, convert(row))
	}
	return converted
}
