//go:build !linux

package replay

import (
	"os"
	"time"
)

// changeTime is unknown here, so a file is always read through its digest.
func changeTime(os.FileInfo) time.Time { return time.Time{} }
