package simulation_test

import (
	"math/rand/v2"
	"time"
)

const ms = time.Millisecond

// noise is where every body comes from, each from an offset of its own.
var noise = func() []byte {
	b := make([]byte, 2<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

type dice struct{ *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 0x5eed))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// around returns a time between half and one and a half times one of the choices.
func (d dice) around(choices ...time.Duration) time.Duration {
	mean := pick(d, choices...)
	return time.Duration(float64(mean) * (0.5 + d.Float64())).Truncate(time.Microsecond)
}

// size is mostly small, which keeps a seed cheap, and now and then passes
// net/http's buffers, an HTTP/2 window or the default ReplayBuffer.
func (d dice) size() int {
	if d.oneIn(200) {
		return 1<<20 + d.IntN(100_000)
	}
	return 2 + d.IntN(pick(d, 10, 300, 300, 300, 5000, 5000, 20_000, 150_000))
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// few returns up to n of the choices. A scenario that keeps to a few kinds of fault
// or body meets their combinations far more often than one that draws from all.
func few[T any](d dice, n int, choices []T) []T {
	chosen := make([]T, 1+d.IntN(n))
	for i := range chosen {
		chosen[i] = pick(d, choices...)
	}
	return chosen
}
