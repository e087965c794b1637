package replay

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTapeGivesBackWhatItWasGiven(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var tape tape
		var at position
		var written, read []byte
		size := 0
		for range 100 {
			if len(tape.space()) == 0 {
				block := 1 + random.IntN(9)
				tape.addBlock(block)
				size += block
			}
			part := tape.space()[:random.IntN(len(tape.space())+1)]
			for i := range part {
				part[i] = byte(random.Uint32())
			}
			tape.filled(len(part))
			written = append(written, part...)

			p := make([]byte, random.IntN(7))
			n := tape.read(p, &at)
			require.Equal(t, min(len(p), len(written)-len(read)), n)
			read = append(read, p[:n]...)
		}
		require.Equal(t, written[:len(read)], read)
		require.Equal(t, size, tape.size())

		again := make([]byte, len(written)+1)
		require.Equal(t, written, again[:tape.read(again, new(position))])
	}
}
