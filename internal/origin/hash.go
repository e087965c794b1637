package origin

import (
	"hash/maphash"
	"net/url"
	"strings"
)

var seed = maphash.MakeSeed()

// Hash identifies u's origin within this process, without allocating.
func Hash(u *url.URL) uint64 {
	var buf Buffer
	return maphash.Bytes(seed, buf.Of(u))
}

// The parameters of 32-bit FNV-1a. It has no seed, so the same paths share a hash
// in every run.
const (
	fnvOffset = 2166136261
	fnvPrime  = 16777619
)

// HashPath identifies the endpoint of u's path. It leaves out segments that have
// a digit, since those are mostly identifiers.
func HashPath(u *url.URL) uint32 {
	hash := uint32(fnvOffset)
	for segment := range strings.SplitSeq(u.Path, "/") {
		if hasDigit(segment) {
			continue
		}
		for i := range len(segment) {
			hash = (hash ^ uint32(segment[i])) * fnvPrime
		}
	}
	// The budget keeps only the low bits, which FNV mixes least.
	return hash ^ hash>>16
}

func hasDigit(s string) bool {
	for i := range len(s) {
		if isDigit(s[i]) {
			return true
		}
	}
	return false
}
