package simulation_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/httpretry/httpretry/internal/testkit/wire"
)

const (
	primaryHost = "api.test"
	spareHost   = "spare.test"

	callHeader       = "X-Call"        // the id of the call, both ways
	offsetHeader     = "X-Offset"      // where in noise the answer's body begins
	notAppliedHeader = "X-Not-Applied" // the server's word that it did nothing
)

// An arrival is one line of the servers' ledger: a request that reached a handler.
type arrival struct {
	fault   fault
	host    string
	conn    *wire.Conn
	at      time.Time
	key     string // its Idempotency-Key
	resumes bool   // it asks for a range
	applied bool
}

// An exchange is a handler's work on one arrival.
type exchange struct {
	trial   *trial
	record  *record
	arrival *arrival
	fault   fault
	w       http.ResponseWriter
	r       *http.Request
	upload  bytes.Buffer
}

// serve is the handler of both hosts. A request takes effect when its body has
// been read to a clean end.
func (t *trial) serve(w http.ResponseWriter, r *http.Request) {
	id, err := strconv.Atoi(r.Header.Get(callHeader))
	if err != nil {
		return // It only warms the pool.
	}
	x := &exchange{trial: t, record: t.records[id], w: w, r: r}
	x.arrival = x.record.arrive(r)
	x.fault = x.arrival.fault
	t.note("call %d reaches %s from %s, which %v", id, r.Host, r.RemoteAddr, x.fault)
	w.Header().Set(callHeader, strconv.Itoa(id))
	w.Header().Set("Content-Type", "application/octet-stream")

	if x.strike(unread) {
		return
	}
	err = x.read(len(x.record.body.content) / 2)
	if err == nil {
		if x.strike(halfRead) {
			return
		}
		err = x.read(len(noise))
	}
	if err != io.EOF { //nolint:errorlint // Only a bare EOF is a clean end.
		panic(http.ErrAbortHandler)
	}
	x.apply()
	if !x.strike(applied) {
		x.answerWell()
	}
}

// read takes up to n more bytes of the request's body.
func (x *exchange) read(n int) error {
	piece := n
	if x.fault.kind == readsSlowly {
		piece = len(x.record.body.content)/8 + 1
	}
	for ; n > 0; n -= piece {
		if x.fault.kind == readsSlowly {
			time.Sleep(x.fault.delay)
		}
		if _, err := io.CopyN(&x.upload, x.r.Body, int64(min(n, piece))); err != nil {
			return err
		}
	}
	return nil
}

func (x *exchange) apply() {
	x.record.apply(x.arrival)
	x.trial.note("call %d is applied, with %d bytes", x.record.id, x.upload.Len())
	x.trial.checkStored(x.record, x.upload.Bytes(), x.r.Trailer)
}

// strike brings about the fault if this is its stage, and reports whether that
// has ended the exchange.
func (x *exchange) strike(now stage) bool {
	if x.fault.stage != now {
		return false
	}
	switch x.fault.kind {
	case readsSlowly, cutsBody, stallsBody, republishes, ignoresRange:
		return false
	case freezes:
		wire.ConnOf(x.r).Freeze(x.fault.delay)
		return false
	}
	time.Sleep(x.fault.delay)
	switch x.fault.kind {
	case stalls:
		return false
	case deploys:
		x.trial.primary.Deploy()
		return false
	case goesAway:
		x.goAway()
		return false
	case answers:
		x.answerBadly()
	case redirects:
		x.w.Header().Set("Location", x.r.URL.Path)
		x.w.Header().Set(offsetHeader, "0")
		x.w.WriteHeader(http.StatusTemporaryRedirect)
		_, _ = x.w.Write(noise[:x.record.download])
	case resets:
		wire.ConnOf(x.r).Reset()
	case hangsUp:
		_ = wire.ConnOf(x.r).Close()
	case aborts:
		panic(http.ErrAbortHandler)
	case refuses:
		wire.StreamOf(x.r).Refuse()
	case turnsAway:
		wire.StreamOf(x.r).TurnAway()
	case protocolError:
		wire.StreamOf(x.r).ProtocolError()
	}
	return true
}

func (x *exchange) goAway() {
	if stream := wire.StreamOf(x.r); stream != nil {
		stream.GoAway()
		return
	}
	x.w.Header().Set("Connection", "close")
}

// content returns an answer's body, and says in its header which one it is.
func (x *exchange) content(variant int) []byte {
	offset := 1000*variant + x.record.id
	x.w.Header().Set(offsetHeader, strconv.Itoa(offset))
	return noise[offset : offset+x.record.download]
}

func (x *exchange) answerBadly() {
	if x.fault.wait != "" {
		x.w.Header().Set("Retry-After", x.fault.wait)
	}
	if x.fault.stage != applied {
		x.w.Header().Set(notAppliedHeader, "yes")
	}
	content := x.content(x.fault.status)
	x.w.WriteHeader(x.fault.status)
	_, _ = x.w.Write(content)
}

func (x *exchange) answerWell() {
	version := x.record.currentVersion()
	content := x.content(version)
	w := &faultyWriter{ResponseWriter: x.w, exchange: x}
	if x.record.chunked || x.r.Method != http.MethodGet {
		_, _ = w.Write(content)
		return
	}
	if x.fault.kind == ignoresRange {
		x.r.Header.Del("Range")
	}
	w.Header().Set("ETag", fmt.Sprintf(`"v%d"`, version))
	http.ServeContent(w, x.r, "", time.Time{}, bytes.NewReader(content))
}

// A faultyWriter brings about the faults of an answer's body, halfway through its
// first write.
type faultyWriter struct {
	http.ResponseWriter
	exchange *exchange
	begun    bool
}

func (w *faultyWriter) Write(p []byte) (int, error) {
	if w.begun {
		return w.ResponseWriter.Write(p)
	}
	w.begun = true
	n, _ := w.ResponseWriter.Write(p[:len(p)/2])
	_ = http.NewResponseController(w.ResponseWriter).Flush()
	switch f := w.exchange.fault; f.kind {
	case stallsBody:
		time.Sleep(f.delay)
	case cutsBody, republishes:
		time.Sleep(f.delay)
		if f.stage == unread {
			wire.ConnOf(w.exchange.r).Reset()
		}
		panic(http.ErrAbortHandler)
	}
	rest, err := w.ResponseWriter.Write(p[n:])
	return n + rest, err
}
