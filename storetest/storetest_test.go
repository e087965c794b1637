package storetest_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/httpretry/httpretry/storetest"
)

// A store is correct, but for its fault.
type store struct {
	fault string

	mu   sync.Mutex
	free map[string]time.Time
}

func newStore(fault string) *store { return &store{fault: fault, free: map[string]time.Time{}} }

func (s *store) update(ctx context.Context, key string, change func(wait time.Duration) time.Duration) (time.Duration, error) {
	switch {
	case s.fault == "fails":
		return 0, errors.New("no route")
	case ctx.Err() != nil && s.fault != "ignores the context":
		return 0, ctx.Err()
	case s.fault == "has one key":
		key = ""
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var wait time.Duration
	if free, ok := s.free[key]; ok {
		wait = time.Until(free)
	}
	if s.fault != "earns credit" {
		wait = max(wait, 0)
	}
	if s.fault == "is not atomic" {
		s.mu.Unlock()
		time.Sleep(time.Microsecond)
		s.mu.Lock()
	}
	s.free[key] = time.Now().Add(change(wait))
	return max(wait, 0), nil
}

func (s *store) Book(ctx context.Context, key string, span, within time.Duration) (time.Duration, error) {
	return s.update(ctx, key, func(wait time.Duration) time.Duration {
		switch {
		case wait > within && s.fault != "always books":
			return wait
		case s.fault == "rounds down":
			return wait + span.Truncate(time.Millisecond)
		case s.fault == "rounds up":
			return wait + (span + time.Millisecond - 1).Truncate(time.Millisecond)
		}
		return wait + span
	})
}

func (s *store) Pause(ctx context.Context, key string, d time.Duration) error {
	_, err := s.update(ctx, key, func(wait time.Duration) time.Duration {
		switch s.fault {
		case "adds a pause":
			return wait + d
		case "sets a pause":
			return d
		}
		return max(wait, d)
	})
	return err
}

func TestCorrectStorePasses(t *testing.T) {
	s := newStore("")
	assert.NoError(t, storetest.TestStore(t.Context(), s, s))
}

func TestStoresThatShareNothingFail(t *testing.T) {
	assert.ErrorContains(t, storetest.TestStore(t.Context(), newStore(""), newStore("")), "bookings add up")
}

func TestEachFaultIsNamed(t *testing.T) {
	for fault, want := range map[string]string{
		"fails":               "a new key is free: no route",
		"ignores the context": "context is done",
		"has one key":         "keys are separate",
		"earns credit":        "earns no credit",
		"is not atomic":       "bookings are atomic",
		"always books":        "books nothing",
		"rounds down":         "short spans",
		"rounds up":           "short spans",
		"adds a pause":        "from now",
		"sets a pause":        "never shortens",
	} {
		t.Run(fault, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newStore(fault)
				assert.ErrorContains(t, storetest.TestStore(t.Context(), s, s), want)
			})
		})
	}
}
