package replay

import (
	"hash/crc32"
	"io"
)

// A digest stands for the first n bytes of a body.
type digest struct {
	n     int64
	sum   uint32
	ended bool // the body has no more than n bytes
}

func (d *digest) add(b []byte) {
	d.n += int64(len(b))
	d.sum = crc32.Update(d.sum, crc32.IEEETable, b)
}

// extend adds b to own, one attempt's digest, and reports whether that still
// agrees with d. What lies beyond d becomes part of it.
func (d *digest) extend(own *digest, b []byte, eof bool) bool {
	known := min(int64(len(b)), d.n-own.n)
	own.add(b[:known])
	if own.n < d.n {
		return !eof
	}
	if own.sum != d.sum || (d.ended && known < int64(len(b))) {
		return false
	}
	own.add(b[known:])
	own.ended = eof || d.ended
	*d = *own
	return true
}

// verifyBuffer is large enough that the checksum, not the loop, takes the time.
const verifyBuffer = 8 << 10

// verify is extend for a whole body in memory.
func (d *digest) verify(r *io.SectionReader) bool {
	v := verifier{known: d, agrees: true}
	_, _ = io.CopyBuffer(&v, r, make([]byte, min(r.Size(), verifyBuffer)+1))
	return v.agrees && d.extend(&v.own, nil, true)
}

type verifier struct {
	known  *digest
	own    digest
	agrees bool
}

func (v *verifier) Write(b []byte) (int, error) {
	v.agrees = v.agrees && v.known.extend(&v.own, b, false)
	return len(b), nil
}
