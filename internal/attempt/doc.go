// Package attempt sends a request once. Every attempt of every call comes through
// [Attempt.Send], whatever the base transport is.
//
// An attempt has its own copy of the request and its own context. It lasts until
// nobody can read its response or its upload any more, and then that context is
// cancelled. The package says what happened; what that means is for its caller to say.
package attempt
