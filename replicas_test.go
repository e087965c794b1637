package httpretry_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

// A cluster is three real servers behind a balancer that gives each new connection
// to the next. The network is in memory, so that time can be virtual.
type cluster struct {
	url     string
	pool    *http.Transport
	dials   atomic.Int32
	start   time.Time
	balance func(dial int) (replica int)
}

type pipeListener struct {
	conns  chan net.Conn
	closed <-chan struct{}
	close  func()
}

func (l pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l pipeListener) Close() error {
	l.close()
	return nil
}

func (pipeListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1} }

// A replica is a handler that is told which one it is.
type replica func(w http.ResponseWriter, r *http.Request, number int)

func newCluster(t *testing.T, protocol string, h replica) *cluster {
	t.Helper()
	c := &cluster{start: time.Now(), balance: func(dial int) int { return dial % 3 }}
	var listeners []pipeListener
	var h2c http.Protocols
	h2c.SetUnencryptedHTTP2(true)
	for i := range 3 {
		open, shut := context.WithCancel(context.WithoutCancel(t.Context()))
		listeners = append(listeners, pipeListener{make(chan net.Conn), open.Done(), shut})
		s := &httptest.Server{Listener: listeners[i], EnableHTTP2: protocol == "h2", Config: &http.Server{
			ErrorLog: log.New(io.Discard, "", 0),
			Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				time.Sleep(20 * time.Millisecond)
				h(w, r, i)
			}),
		}}
		if protocol == "h2c" {
			s.Config.Protocols = &h2c
		}
		if s.EnableHTTP2 {
			s.StartTLS()
		} else {
			s.Start()
		}
		t.Cleanup(func() {
			s.CloseClientConnections()
			s.Close()
			time.Sleep(time.Hour) // Handlers and timers run out.
		})
		c.url, c.pool = s.URL, s.Client().Transport.(*http.Transport)
		c.pool.Protocols = s.Config.Protocols
	}
	c.pool.MaxIdleConnsPerHost = 100
	c.pool.DialContext = func(context.Context, string, string) (net.Conn, error) {
		ours, theirs := net.Pipe()
		listeners[c.balance(int(c.dials.Add(1)-1))].conns <- theirs
		return ours, nil
	}
	return c
}

// call makes 100 calls a second for d, and returns when each lost one began.
func (c *cluster) call(transport http.RoundTripper, method string, body func() io.Reader, d time.Duration) (lost []time.Duration) {
	var mu sync.Mutex
	var calls sync.WaitGroup
	for random := rand.New(rand.NewPCG(1, 2)); time.Since(c.start) < d; {
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
			defer cancel()
			if began := time.Since(c.start); roundTrip(transport, request(ctx, method, c.url, body())).status != 200 {
				mu.Lock()
				defer mu.Unlock()
				lost = append(lost, began)
			}
		})
		time.Sleep(time.Duration(random.ExpFloat64() * float64(10*time.Millisecond)))
	}
	calls.Wait()
	return lost
}

func noBody() io.Reader { return nil }

func eachClusterProtocol(t *testing.T, f func(t *testing.T, protocol string)) {
	t.Helper()
	for _, protocol := range []string{"h1", "h2", "h2c"} {
		virtual(t, protocol, func(t *testing.T) { f(t, protocol) })
	}
}

func firstAnswers(status int) replica {
	return func(w http.ResponseWriter, _ *http.Request, number int) {
		if number == 0 {
			w.WriteHeader(status)
		}
	}
}

func firstHangs(_ http.ResponseWriter, r *http.Request, number int) {
	if number == 0 {
		<-r.Context().Done()
	}
}

func TestSickReplicaIsLeft(t *testing.T) {
	for name, wrap := range (wrappers{"direct": direct, "opaque": opaque}) {
		t.Run(name, func(t *testing.T) {
			eachClusterProtocol(t, func(t *testing.T, protocol string) {
				c := newCluster(t, protocol, firstAnswers(503))
				assert.LessOrEqual(t, len(c.call(httpretry.Wrap(wrap(c.pool)), "GET", noBody, 5*time.Second)), 1)
			})
		})
	}
}

func TestPOSTsStopGoingToASickReplica(t *testing.T) {
	for name, body := range map[string]func() io.Reader{
		"in memory": func() io.Reader { return strings.NewReader(strings.Repeat("pay", 5000)) },
		"one-shot":  func() io.Reader { return oneShot("pay") },
	} {
		t.Run(name, func(t *testing.T) {
			eachClusterProtocol(t, func(t *testing.T, protocol string) {
				var sent, received atomic.Int32
				c := newCluster(t, protocol, func(w http.ResponseWriter, r *http.Request, number int) {
					received.Add(1)
					firstAnswers(503)(w, r, number)
				})
				lost := c.call(httpretry.Wrap(c.pool), "POST", func() io.Reader { sent.Add(1); return body() }, 4*time.Second)
				late := 0
				for _, began := range lost {
					if began > time.Second {
						late++
					}
				}
				assert.LessOrEqual(t, late, 3, "only a connection that is new can lead there")
				assert.Equal(t, sent.Load(), received.Load())
			})
		})
	}
}

func TestHungReplicaIsLeft(t *testing.T) {
	const timeout = 300 * time.Millisecond
	t.Run("AttemptTimeout", func(t *testing.T) {
		eachClusterProtocol(t, func(t *testing.T, protocol string) {
			c := newCluster(t, protocol, firstHangs)
			assert.LessOrEqual(t, len(c.call(with(t, c.pool, httpretry.Policy{AttemptTimeout: timeout}), "GET", noBody, 5*time.Second)), 5)
		})
	})
	t.Run("the base's timeout", func(t *testing.T) {
		eachClusterProtocol(t, func(t *testing.T, protocol string) {
			c := newCluster(t, protocol, firstHangs)
			c.pool.ResponseHeaderTimeout = timeout
			assert.LessOrEqual(t, len(c.call(httpretry.Wrap(c.pool), "GET", noBody, 5*time.Second)), 5)
		})
	})
	t.Run("deadlines alone", func(t *testing.T) {
		eachClusterProtocol(t, func(t *testing.T, protocol string) {
			c := newCluster(t, protocol, firstHangs)
			late := 0
			for _, began := range c.call(httpretry.Wrap(c.pool), "GET", noBody, 6*time.Second) {
				if began > 2500*time.Millisecond {
					late++
				}
			}
			assert.LessOrEqual(t, late, 3)
		})
	})
}

func TestConnectionThatNetHTTPHasLeftCostsNoHealthyOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, "h2c", firstHangs)
		c.balance = func(dial int) int { return min(dial, 1) }
		transport := httpretry.Wrap(c.pool)
		inParallel(400, func(i int) { // The first 250 fill the connection that hangs.
			time.Sleep(time.Duration(i) * 10 * time.Millisecond)
			ctx, cancel := context.WithTimeout(t.Context(), 3005*time.Millisecond) // No call ends just as another starts.
			defer cancel()
			roundTrip(transport, request(ctx, "GET", c.url, nil))
		})
		assert.Equal(t, 200, get(transport, c.url).status)
		assert.LessOrEqual(t, c.dials.Load(), int32(3))
	})
}

func TestVeryFirstCallGetsPastASickReplica(t *testing.T) {
	eachClusterProtocol(t, func(t *testing.T, protocol string) {
		c := newCluster(t, protocol, firstAnswers(503))
		c.balance = func(dial int) int { return dial / 3 } // It is unlucky three times.
		transport := httpretry.Wrap(c.pool)
		assert.Equal(t, 200, get(transport, c.url).status)
		require.Len(t, transport.Status().Retired, 1)
		assert.Positive(t, transport.Status().Retired[0].Count)
		time.Sleep(2 * time.Minute)
		assert.Empty(t, transport.Status().Retired)
	})
}

func TestMisdirectedRequestRetiresItsConnection(t *testing.T) {
	eachClusterProtocol(t, func(t *testing.T, protocol string) {
		c := newCluster(t, protocol, firstAnswers(421))
		transport := httpretry.Wrap(c.pool)
		assert.Equal(t, httpretry.ReasonPermanent, send(transport, request(t.Context(), "GET", c.url, nil)).reason)
		get(transport, c.url) // Over HTTP/2, this is the connection's last request.
		assert.Equal(t, 200, get(transport, c.url).status)
	})
}

func TestTroubleEverywhereOpensFewConnections(t *testing.T) {
	for _, share := range []float64{1, 0.15} {
		t.Run(fmt.Sprint(share), func(t *testing.T) {
			eachClusterProtocol(t, func(t *testing.T, protocol string) {
				c := newCluster(t, protocol, func(w http.ResponseWriter, _ *http.Request, _ int) {
					if rand.Float64() < share {
						w.WriteHeader(503)
					}
				})
				c.call(httpretry.Wrap(c.pool), "GET", noBody, 20*time.Second)
				const forTheLoad = 15 // HTTP/1 needs about so many at the busiest moment.
				assert.LessOrEqual(t, int(c.dials.Load()), 20+forTheLoad)
			})
		})
	}
}

func TestStreamOutlivesItsRetiredConnection(t *testing.T) {
	eachClusterProtocol(t, func(t *testing.T, protocol string) {
		c := newCluster(t, protocol, func(w http.ResponseWriter, r *http.Request, number int) {
			if r.URL.Path != "/stream" {
				firstAnswers(503)(w, r, number)
				return
			}
			flush(w)
			time.Sleep(time.Minute)
			_, _ = io.WriteString(w, "whole")
		})
		transport := httpretry.Wrap(c.pool)
		resp, err := transport.RoundTrip(request(t.Context(), "GET", c.url+"/stream", nil))
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Equal(t, 200, get(transport, c.url).status)
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Equal(t, "whole", string(body))
	})
}
