package origin

import (
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"unicode"
)

// Pattern normalizes a key of Config.Hosts as [Buffer.Of] does an origin, but adds
// no port, and turns "*.suffix" into ".suffix". It reports whether the key could
// ever match.
func Pattern(key string) (pattern string, ok bool) {
	key = strings.ToLower(key)
	if addr, err := netip.ParseAddr(key); err == nil && addr.Is6() {
		key = "[" + key + "]"
	}
	host, port := splitPort(key)
	if !isAddress(host) && !isName(strings.TrimPrefix(host, "*.")) {
		return "", false
	}
	pattern = strings.TrimPrefix(host, "*")
	if port == "" {
		return pattern, !strings.HasSuffix(key, ":")
	}
	number, err := strconv.ParseUint(port, 10, 16)
	return pattern + ":" + strconv.FormatUint(number, 10), err == nil && number > 0
}

// Only reports whether u is an http or https origin, and nothing more.
func Only(u *url.URL) bool {
	if u.Scheme != "http" && u.Scheme != "https" {
		return false
	}
	if _, ok := Pattern(u.Host); !ok || strings.HasPrefix(u.Host, "*") {
		return false
	}
	hasPath := u.Path != "" && u.Path != "/"
	return !hasPath && u.User == nil && u.RawQuery == "" && u.Fragment == ""
}

// isAddress reports whether host is an IPv4 address, or an IPv6 one in brackets.
func isAddress(host string) bool {
	_, err := netip.ParseAddrPort(host + ":1") // ParseAddr would refuse the brackets
	return err == nil
}

// isName reports whether host is a domain name, in any script.
func isName(host string) bool {
	for label := range strings.SplitSeq(host, ".") {
		if label == "" || strings.ContainsFunc(label, notInLabel) {
			return false
		}
	}
	return true
}

func notInLabel(r rune) bool {
	return r != '-' && r != '_' && !unicode.IsLetter(r) && !unicode.IsNumber(r)
}
