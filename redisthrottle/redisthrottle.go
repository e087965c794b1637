// Package redisthrottle lets a fleet of processes share one throttle, through
// Redis.
//
//	policy := preset.Stripe()
//	policy.Throttle.Rate = 90 // for the whole fleet
//	policy.Throttle.Store = redisthrottle.New(client)
package redisthrottle

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/httpretry/httpretry"
)

// A key holds one integer: the Unix time, in microseconds on Redis's clock, at
// which its schedule is free. A different format needs a different version.
const prefix = "httpretry:throttle:v1:"

// The script books and pauses alike. It touches one key, so it runs on a cluster.
var script = redis.NewScript(`
local span, within, pause = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local wait = math.max((tonumber(redis.call('GET', KEYS[1])) or 0) - now, 0)
local busy = math.max(wait <= within and wait + span or 0, pause)
if busy > wait then
  redis.call('SET', KEYS[1], string.format('%.0f', now + busy), 'PX', string.format('%.0f', busy / 1000 + 1000))
end
return wait
`)

// New returns a Store for [httpretry.Throttle]. The caller keeps client, and
// closes it. Its timeouts need no tuning: the throttle does not wait for them.
func New(client redis.UniversalClient) httpretry.Store { return store{client} }

type store struct{ client redis.UniversalClient }

func (s store) Book(ctx context.Context, key string, span, within time.Duration) (time.Duration, error) {
	return s.run(ctx, key, span, within, 0)
}

func (s store) Pause(ctx context.Context, key string, d time.Duration) error {
	_, err := s.run(ctx, key, 0, 0, d)
	return err
}

func (s store) run(ctx context.Context, key string, span, within, pause time.Duration) (time.Duration, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	// By default go-redis reads on past the context's deadline.
	reply := make(chan *redis.Cmd, 1)
	go func() {
		reply <- script.Run(ctx, s.client, []string{prefix + key}, micros(span), within.Microseconds(), micros(pause))
	}()
	select {
	case cmd := <-reply:
		wait, err := cmd.Int64()
		return time.Duration(wait) * time.Microsecond, err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// micros rounds up, so that nothing comes early.
func micros(d time.Duration) int64 { return (d + time.Microsecond - 1).Microseconds() }
