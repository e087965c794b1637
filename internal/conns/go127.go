//go:build go1.27

package conns

// resendsAfterReset is false because net/http now resends an HTTP/2 request only
// if the server has not processed it.
const resendsAfterReset = false
