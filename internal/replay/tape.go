package replay

// A tape holds recorded bytes in blocks, so that it grows without copying them. The
// zero value is empty.
type tape struct {
	full   [][]byte // the blocks before last
	last   []byte   // the block that is being filled
	length int      // bytes in all the blocks
}

// size returns how much memory the blocks take.
func (t *tape) size() int { return t.length + len(t.space()) }

// space returns the part of the last block that is not filled yet.
func (t *tape) space() []byte { return t.last[len(t.last):cap(t.last)] }

// filled adds the first n bytes of space to the tape.
func (t *tape) filled(n int) {
	t.last = t.last[:len(t.last)+n]
	t.length += n
}

// addBlock makes space for n bytes. There must be no space left.
func (t *tape) addBlock(n int) {
	if t.last != nil {
		t.full = append(t.full, t.last)
	}
	t.last = make([]byte, 0, n)
}

// A position is a place on a tape. The zero value is its start.
type position struct {
	offset  int // from the start of the tape
	block   int
	inBlock int // from the start of the block
}

// read copies as many bytes as it can from at into p, and moves at past them.
func (t *tape) read(p []byte, at *position) (n int) {
	for n < len(p) && at.offset < t.length {
		block := t.last
		if at.block < len(t.full) {
			block = t.full[at.block]
		}
		if at.inBlock == len(block) {
			at.block++
			at.inBlock = 0
			continue
		}
		copied := copy(p[n:], block[at.inBlock:])
		n += copied
		at.offset += copied
		at.inBlock += copied
	}
	return n
}
