// Package units reads and prints the sizes and times that users write.
package units

import (
	"fmt"
	"math/bits"
	"regexp"
	"strconv"
	"strings"
	"time"

	gounits "github.com/docker/go-units"
)

const (
	day = 24 * time.Hour
	// The bounds keep sums and small multiples of these values from overflowing.
	maxSize     = 1 << 55
	maxDuration = 3650 * day
)

var (
	sizeForm  = regexp.MustCompile(`(?i)^\d{1,15}(\.\d+)? ?([kmgt](i?b)?|b)$`)
	clockForm = regexp.MustCompile(`^(?:(\d{1,4})-)?(\d{1,5}):([0-5]\d):([0-5]\d)$`)
	daysForm  = regexp.MustCompile(`^(\d{1,4})d(\d.*)?$`)
)

// ParseSize reads a binary size: 16G, 16GB and 16GiB agree. A bare number is refused.
func ParseSize(text string) (int64, error) {
	if !sizeForm.MatchString(text) {
		return 0, fmt.Errorf("%q is not a size: give a number and a unit, such as 500M or 16G", text)
	}
	size, err := gounits.RAMInBytes(text)
	if err != nil || size <= 0 || size > maxSize {
		return 0, fmt.Errorf("%q is out of range: give a size from 1B to 32768T", text)
	}
	return size, nil
}

// FormatSize prints a size to four digits, in a form that ParseSize reads.
func FormatSize(size int64) string {
	return gounits.CustomSize("%.4g%s", float64(size), 1024, []string{"B", "K", "M", "G", "T"})
}

// ExactSize prints a size in the largest unit that it is a whole number of.
func ExactSize(size int64) string {
	unit := min(bits.TrailingZeros64(uint64(size))/10, 4)
	return strconv.FormatInt(size>>(10*unit), 10) + "BKMGT"[unit:unit+1]
}

// ParseDuration reads 90s, 1h30m, 2d, 1:30:00 or 2-00:00:00. A bare number is refused, and so is
// 1:30, which schedulers disagree about.
func ParseDuration(text string) (time.Duration, error) {
	days, rest := "", text
	if m := clockForm.FindStringSubmatch(text); m != nil {
		days, rest = m[1], m[2]+"h"+m[3]+"m"+m[4]+"s"
	} else if m := daysForm.FindStringSubmatch(text); m != nil {
		days, rest = m[1], "0s"+m[2]
	}
	d, err := time.ParseDuration(rest)
	if err != nil || d < 0 || strings.Trim(rest, "+-0") == "" {
		return 0, fmt.Errorf("%q is not a time: write it as 90s, 1h30m, 1:30:00 or 2-00:00:00", text)
	}
	whole, _ := strconv.Atoi(days) // empty means none
	if d > maxDuration-time.Duration(whole)*day {
		return 0, fmt.Errorf("%q is too long: the limit is 3650 days", text)
	}
	return d + time.Duration(whole)*day, nil
}

// FormatDuration prints a time as precisely as a person cares about it.
func FormatDuration(d time.Duration) string {
	switch {
	case d < time.Second:
		d = d.Round(time.Millisecond)
	case d < 10*time.Second:
		d = d.Round(100 * time.Millisecond)
	case d < time.Hour:
		d = d.Round(time.Second)
	default:
		d = d.Round(time.Minute)
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

// Times multiplies a time, up to a bound that leaves room for sums.
func Times(n float64, d time.Duration) time.Duration {
	const longest = 10_000 * time.Hour
	return time.Duration(min(n*float64(d), float64(longest)))
}

// Count prints a number with its noun: "1 task", "2 tasks".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}
