//go:build !go1.27

package conns

// resendsAfterReset says that net/http sends any request again when an HTTP/2
// server resets its stream with PROTOCOL_ERROR, though the server may have acted.
const resendsAfterReset = true
