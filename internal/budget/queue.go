package budget

import (
	"container/heap"
	"time"
)

// A queue is a controller and the calls that wait on it. Its account's lock
// guards it. It has a timer only while calls are queued.
type queue struct {
	controller
	account *account
	waiters waiters
	joined  uint64 // calls that have ever attached
	waiting int    // calls that need a permit, queued or still in their backoff
	timer   *time.Timer

	// Channels that are closed to end backoffs early; nil while nobody listens.
	wake, lateWake chan struct{}
}

// A waiter is a call in a queue.
type waiter struct {
	due     time.Time // the waiter with the earliest is served first
	order   uint64    // among equals, the lowest is served first
	index   int       // place in the heap; -1 once served
	paid    bool      // the call was served with a permit
	granted chan struct{}
}

// serve grants the retries that may go now, and sets the timer for the next.
// It follows every change to the controller.
func (q *queue) serve(now time.Time) {
	defer q.trim(q.waiting) // A call that is served still counts until it wakes.
	for len(q.waiters) > 0 {
		q.callers.noticePool(now)
		q.presume(now)
		at, paid := q.nextTurn(now)
		if at.After(now) {
			q.wakeIn(at.Sub(now))
			return
		}
		q.grant(now, paid)
		w := heap.Pop(&q.waiters).(*waiter)
		w.paid = paid
		close(w.granted)
	}
	if q.timer != nil {
		q.timer.Stop()
		q.timer = nil
	}
}

func (q *queue) wakeIn(d time.Duration) {
	if q.timer != nil {
		q.timer.Reset(d)
		return
	}
	q.timer = time.AfterFunc(d, func() {
		q.account.mu.Lock()
		defer q.account.mu.Unlock()
		q.serve(time.Now())
	})
}

// wakeChannel returns a channel that is closed when a backoff may end. A late attempt
// needs a higher success rate, so that the call keeps one for the end of a blip.
func (q *queue) wakeChannel(late bool) <-chan struct{} {
	ch := &q.wake
	if late {
		ch = &q.lateWake
	}
	if *ch == nil {
		*ch = make(chan struct{})
	}
	return *ch
}

// answered records a healthy answer to a, and wakes the calls that may now succeed.
func (q *queue) answered(now time.Time, a attempt) {
	recovered := q.run.length > longRun
	q.succeeded(now, a, q.waiting)
	rescue := a.retry > 0 && !q.holdsBack(now)
	if q.wake != nil && (recovered || (rescue && q.retries.successRate > wakeRate)) {
		close(q.wake)
		q.wake = nil
	}
	if q.lateWake != nil && rescue && q.retries.successRate > lateWakeRate {
		close(q.lateWake)
		q.lateWake = nil
	}
	q.serve(now)
}

// waiters is a [heap.Interface].
type waiters []*waiter

func (h waiters) Len() int { return len(h) }

func (h waiters) Less(i, j int) bool {
	if order := h[i].due.Compare(h[j].due); order != 0 {
		return order < 0
	}
	return h[i].order < h[j].order
}

func (h waiters) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index = i
	h[j].index = j
}

func (h *waiters) Push(x any) {
	w := x.(*waiter)
	w.index = len(*h)
	*h = append(*h, w)
}

func (h *waiters) Pop() any {
	last := len(*h) - 1
	w := (*h)[last]
	w.index = -1
	(*h)[last] = nil
	*h = (*h)[:last]
	if last == 0 {
		*h = nil // An outage may have made it large.
	}
	return w
}
