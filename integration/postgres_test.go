//go:build unix

package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit/daemon"
	"github.com/httpretry/httpretry/preset"
)

// startPostgres returns the address of a new, empty server.
func startPostgres(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "postgres") //nolint:usetesting // another user must be able to reach it
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	command := func(name string, args ...string) *exec.Cmd {
		cmd := daemon.Command(t, name, append(args, "-D", dir)...)
		if cmd.Dir = dir; os.Geteuid() == 0 { // PostgreSQL refuses to run as root
			nobody, err := user.Lookup("nobody")
			require.NoError(t, err)
			uid, _ := strconv.Atoi(nobody.Uid)
			gid, _ := strconv.Atoi(nobody.Gid)
			require.NoError(t, os.Chown(dir, uid, gid))
			cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		}
		return cmd
	}
	output, err := command("initdb", "--auth=trust", "--username=admin", "--no-sync", "--no-locale").CombinedOutput()
	require.NoError(t, err, string(output))
	port := daemon.Port(t)
	server := daemon.Start(t, command("postgres", "-h", "127.0.0.1", "-p", port, "-k", "", "-F", "-c", "deadlock_timeout=10ms"), port)
	t.Cleanup(func() { // lets it free its shared memory
		_ = server.Signal(syscall.SIGQUIT)
		_, _ = server.Wait()
	})
	return "127.0.0.1:" + port
}

func dsn(role, address string) string {
	return "postgres://" + role + ":fake@" + address + "/postgres?sslmode=disable"
}

// do runs f under the SQL preset, and returns the errors of all its attempts.
func do(t *testing.T, r *httpretry.Retrier, f func(context.Context) error) (errs []error, err error) {
	t.Helper()
	_, err = httpretry.Do(t.Context(), r, func(ctx context.Context) (struct{}, error) {
		errs = append(errs, f(ctx))
		return struct{}{}, errs[len(errs)-1]
	})
	return errs, err
}

func sqlState(err error) string {
	if pg, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pg.Code
	}
	return ""
}

func TestPostgres(t *testing.T) {
	address := startPostgres(t)
	r, err := httpretry.NewRetrier(httpretry.Config{Policy: preset.SQL()})
	require.NoError(t, err)
	pool, err := pgxpool.New(t.Context(), dsn("admin", address)+"&pool_max_conns=8")
	require.NoError(t, err)
	defer pool.Close()
	_, err = do(t, r, pool.Ping) // while it starts up
	require.NoError(t, err)
	_, err = pool.Exec(t.Context(), `
		create table accounts (id int primary key, balance int not null check (balance >= 0));
		insert into accounts select id, 10000 from generate_series(0, 7) id;
		create table notes (note text);
		create role limited login connection limit 1`)
	require.NoError(t, err)

	for state, level := range map[string]pgx.TxIsoLevel{"40P01": pgx.ReadCommitted, "40001": pgx.Serializable} {
		t.Run(string(level), func(t *testing.T) { testTransfers(t, r, pool, level, state) })
	}

	t.Run("a constraint violation", func(t *testing.T) {
		errs, err := do(t, r, func(ctx context.Context) error {
			_, err := pool.Exec(ctx, "update accounts set balance = -1")
			return err
		})
		assert.Equal(t, "23514", sqlState(err))
		assert.Len(t, errs, 1)
	})

	t.Run("a commit whose answer is lost", func(t *testing.T) {
		conn, err := pgx.Connect(t.Context(), dsn("admin", relay(t, address, func() func(bool, []byte) action {
			return func(toServer bool, data []byte) action {
				if toServer && bytes.Contains(data, []byte("commit")) {
					return forwardAndCut
				}
				return forward
			}
		})))
		require.NoError(t, err)
		errs, err := do(t, r, func(ctx context.Context) error {
			return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, "insert into notes values ('once')")
				return err
			})
		})
		require.Error(t, err)
		assert.Len(t, errs, 1)
		assert.Eventually(t, func() bool {
			var notes int
			return pool.QueryRow(t.Context(), "select count(*) from notes").Scan(&notes) == nil && notes == 1
		}, 10*time.Second, 10*time.Millisecond, "the commit did take effect")
	})

	t.Run("connections that are not made", func(t *testing.T) {
		holder, err := pgx.Connect(t.Context(), dsn("limited", address))
		require.NoError(t, err)
		errs, err := do(t, r, func(ctx context.Context) error {
			target := address
			switch httpretry.AttemptNumber(ctx) {
			case 1:
				target = "127.0.0.1:" + daemon.Port(t)
			case 3:
				_ = holder.Close(ctx)
			}
			conn, err := pgx.Connect(ctx, dsn("limited", target))
			if err != nil {
				return err
			}
			return conn.Close(ctx)
		})
		require.NoError(t, err)
		require.ErrorIs(t, errs[0], syscall.ECONNREFUSED)
		assert.Equal(t, "53300", sqlState(errs[1]))
	})
}

func TestPgxConnectTimeoutIsRetried(t *testing.T) {
	// The kernel completes the dial, and nobody answers the handshake.
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = silent.Close() })
	config, err := pgx.ParseConfig(dsn("admin", silent.Addr().String()))
	require.NoError(t, err)
	config.ConnectTimeout = 20 * time.Millisecond

	policy := preset.SQL()
	policy.MaxAttempts = 3
	r, err := httpretry.NewRetrier(httpretry.Config{Policy: policy})
	require.NoError(t, err)
	errs, err := do(t, r, func(ctx context.Context) error {
		_, err := pgx.ConnectConfig(ctx, config)
		return fmt.Errorf("transfer: %w", err)
	})
	assert.True(t, pgconn.Timeout(err), err)
	assert.Len(t, errs, 3)
}

// testTransfers moves money between a few accounts, locking them in any order.
func testTransfers(t *testing.T, r *httpretry.Retrier, pool *pgxpool.Pool, level pgx.TxIsoLevel, state string) {
	t.Helper()
	balances := func() (all []int64) {
		require.NoError(t, pool.QueryRow(t.Context(), "select array_agg(balance order by id) from accounts").Scan(&all))
		return all
	}
	want := balances()
	var met, lost atomic.Int32
	share(8, 1000, func(job int) {
		pair := rand.New(rand.NewPCG(uint64(job), 1)).Perm(len(want))[:2]
		errs, err := do(t, r, func(ctx context.Context) error {
			return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: level}, func(tx pgx.Tx) error {
				for i, change := range []int{-1, +1} {
					if _, err := tx.Exec(ctx, "update accounts set balance = balance + $1 where id = $2", change, pair[i]); err != nil {
						return err
					}
					time.Sleep(time.Millisecond) // holding the lock
				}
				return nil
			})
		})
		if sqlState(errs[0]) == state {
			met.Add(1)
		}
		if err != nil {
			lost.Add(1)
			return
		}
		atomic.AddInt64(&want[pair[0]], -1)
		atomic.AddInt64(&want[pair[1]], +1)
	})
	t.Logf("%d of 1000 transfers met %s; %d were lost", met.Load(), state, lost.Load())
	assert.GreaterOrEqual(t, int(met.Load()), 20)
	assert.LessOrEqual(t, lost.Load(), met.Load()/100)
	assert.Equal(t, want, balances())
}
