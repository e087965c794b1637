package simulation_test

import (
	"fmt"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// These are real times. A seed takes milliseconds.
const (
	lookEvery = 100 * time.Millisecond
	spinLimit = time.Minute
)

// briefWaits matches the stacks that [stuckInNetHTTP] excuses.
var briefWaits = regexp.MustCompile(`net/http\.maybeDrainBody|Mutex\)\.Lock.*\n.*\nnet/http\.\(\*(bodyEOFSignal|persistConn)\)`)

// An exit is how a bubble ended.
type exit struct {
	kind   exitKind
	stacks string // of the goroutines that were left
}

type exitKind string

const (
	clean  exitKind = ""
	leaked exitKind = "leak" // goroutines were left blocked for ever

	// The virtual clock stands still while a goroutine waits for a mutex.
	stuck exitKind = "stuck"

	// stuckInNetHTTP is no fault. net/http's HTTP/1 client holds a mutex until a short
	// timer of its own fires: when a response is closed during a Read, and when a TLS
	// alert meets a full buffer. In virtual time that timer never does.
	stuckInNetHTTP exitKind = "stuck in net/http"
)

// inBubble runs f in virtual time, under a watchdog. It abandons a bubble that is
// stuck, and panics with what if one never comes to rest.
func inBubble(t *testing.T, what fmt.Stringer, f func(*testing.T)) exit {
	done := make(chan exit, 1)
	go func() {
		defer func() { done <- exitAfter(recover()) }()
		synctest.Test(t, f)
	}()

	ticker := time.NewTicker(lookEvery)
	defer ticker.Stop()
	var last exit
	for start := time.Now(); time.Since(start) < spinLimit; {
		select {
		case e := <-done:
			return e
		case <-ticker.C:
		}
		now := look()
		if now.kind != clean && now == last {
			return now
		}
		last = now
	}
	debug.SetTraceback("all")
	panic(fmt.Sprintf("still running after %v: %v", spinLimit, what))
}

// exitAfter takes the value with which synctest panicked, if it did.
func exitAfter(cause any) exit {
	if cause == nil {
		return exit{}
	}
	if !strings.HasPrefix(fmt.Sprint(cause), "deadlock") {
		panic(cause)
	}
	return exit{kind: leaked, stacks: strings.Join(bubbleStacks(), "\n\n")}
}

// look says whether the running bubble is stuck.
func look() exit {
	stacks := bubbleStacks()
	kind := clean
	for _, stack := range stacks {
		state, _, _ := strings.Cut(stack, "\n")
		switch {
		case strings.Contains(state, "(durable)"):
		case !strings.Contains(state, "[sync."):
			return exit{}
		case kind != stuck && briefWaits.MatchString(stack):
			kind = stuckInNetHTTP
		default:
			kind = stuck
		}
	}
	slices.Sort(stacks)
	return exit{kind: kind, stacks: strings.Join(stacks, "\n\n")}
}

// bubbleStacks returns those of the newest bubble's goroutines, and leaves out
// any that earlier bubbles left behind.
func bubbleStacks() []string {
	dump := make([]byte, 16<<20)
	dump = dump[:runtime.Stack(dump, true)]
	byBubble := map[int][]string{}
	newest := 0
	for stack := range strings.SplitSeq(string(dump), "\n\n") {
		var bubble int
		if _, after, found := strings.Cut(stack, "synctest bubble "); found {
			_, _ = fmt.Sscanf(after, "%d", &bubble)
			byBubble[bubble] = append(byBubble[bubble], stack)
			newest = max(newest, bubble)
		}
	}
	return byBubble[newest]
}
