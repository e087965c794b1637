package httpretry

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// linesPerSecond is for each host and each level. It shows what is going on, and
	// the counts of the rest show how much.
	linesPerSecond = 2
	// maxLoggedHosts bounds the hosts that have a limit of their own. Others share one.
	maxLoggedHosts = 1024
)

// An eventLog writes events to a Logger, at a few lines a second for each host.
type eventLog struct {
	logger *slog.Logger

	mu    sync.Mutex
	hosts map[string]*hostLog
	swept time.Time // when quiet hosts were last removed
}

type hostLog struct {
	since   time.Time          // start of the current second
	lines   map[slog.Level]int // lines asked for in that second
	skipped map[EventKind]int  // events left out since the last line
}

func (l *eventLog) write(ctx context.Context, e Event) {
	level := e.level()
	if !l.logger.Enabled(ctx, level) {
		return
	}
	skipped, ok := l.admit(&e, level)
	if !ok {
		return
	}
	message := "httpretry: " + string(e.Kind)
	if e.Resume {
		message = "httpretry: resume: " + string(e.Kind)
	}
	l.logger.LogAttrs(ctx, level, message,
		optional("policy", e.Policy),
		optional("method", e.Method),
		optional("host", e.Host),
		optional("attempt", e.Attempt),
		optional("cause", e.Cause),
		optional("wait", e.Wait),
		optional("reason", string(e.Reason)),
		optional("maybe_applied", e.MaybeApplied),
		slog.GroupAttrs("skipped", skipped...),
	)
}

func (e *Event) level() slog.Level {
	switch e.Kind {
	case EventRetry, EventWaiting, EventSuccess, EventOriginUp, EventStoreUp:
		return slog.LevelInfo
	}
	// These are the caller's own business, and say nothing of the server's health.
	answered := (e.Status > 0 && strings.HasPrefix(e.Cause, "4")) || e.Cause == causePermanent
	if e.Reason == ReasonCanceled || (e.Reason == ReasonPermanent && answered) {
		return slog.LevelDebug
	}
	return slog.LevelWarn
}

// admit reports whether e gets a line, and with it the counts of those that did not.
func (l *eventLog) admit(e *Event, level slog.Level) (skipped []slog.Attr, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	h := l.host(e.Host, now)
	if now.Sub(h.since) >= time.Second {
		h.since = now
		clear(h.lines)
	}
	changesState := slices.Contains([]EventKind{EventOriginDown, EventOriginUp, EventStoreDown, EventStoreUp}, e.Kind)
	h.lines[level]++
	if h.lines[level] > linesPerSecond && !changesState {
		h.skipped[e.Kind]++
		return nil, false
	}
	for _, kind := range slices.Sorted(maps.Keys(h.skipped)) {
		skipped = append(skipped, slog.Int(string(kind), h.skipped[kind]))
	}
	clear(h.skipped)
	return skipped, true
}

func (l *eventLog) host(name string, now time.Time) *hostLog {
	if l.hosts == nil {
		l.hosts = map[string]*hostLog{}
	}
	if len(l.hosts) >= maxLoggedHosts && now.Sub(l.swept) >= time.Second {
		l.swept = now
		maps.DeleteFunc(l.hosts, func(_ string, h *hostLog) bool { return now.Sub(h.since) >= time.Second })
	}
	if l.hosts[name] == nil && len(l.hosts) >= maxLoggedHosts {
		name = ""
	}
	if l.hosts[name] == nil {
		l.hosts[name] = &hostLog{lines: map[slog.Level]int{}, skipped: map[EventKind]int{}}
	}
	return l.hosts[name]
}

// optional returns the zero Attr, which handlers skip, for a zero value.
func optional[T string | int | bool | time.Duration](key string, value T) slog.Attr {
	var zero T
	if value == zero {
		return slog.Attr{}
	}
	return slog.Any(key, value)
}
