//go:build !go1.27

package conns

import (
	"net/http"
	"reflect"
	"sync/atomic"
)

// ResendsAfterReset says that net/http sends any request again when an HTTP/2 server
// resets its stream with PROTOCOL_ERROR, though the server may have acted.
const ResendsAfterReset = true

// countResets makes pool count those resets, and reports whether it could.
//
// This is the job of HTTP2Config.CountError, but Go 1.26 never passes that function to
// its HTTP/2 client. Nothing else tells such a reset from a harmless GOAWAY, so the
// function is put in its place by reflection. Later versions of Go need none of this.
func countResets(pool *http.Transport, resets *atomic.Uint64) bool {
	pool.Clone() // This makes the pool set up its HTTP/2 client.
	field := reflect.ValueOf(pool).Elem().FieldByName("h2transport")
	if field.Kind() != reflect.Interface || field.Elem().Kind() != reflect.Pointer {
		return false
	}
	client := reflect.NewAt(field.Elem().Type().Elem(), field.Elem().UnsafePointer()).Elem()
	hook := client.FieldByName("CountError")
	if !hook.IsValid() || hook.Type() != reflect.TypeFor[func(string)]() || !hook.IsNil() {
		return false
	}
	hook.Set(reflect.ValueOf(func(kind string) {
		if kind == "recv_rststream_PROTOCOL_ERROR" {
			resets.Add(1)
		}
	}))
	return true
}
