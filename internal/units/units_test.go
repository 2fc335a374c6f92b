package units

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"scaler/internal/testrig/seeded"
)

func TestSizes(t *testing.T) {
	for text, want := range map[string]int64{
		"24G": 24 << 30, "24GB": 24 << 30, "24GiB": 24 << 30, "24 g": 24 << 30, "24000M": 24000 << 20, "1.5K": 1536, "010M": 10 << 20,
		"24": 0, "": 0, "G": 0, "-1G": 0, "0G": 0, "1,5G": 0, "99999999T": 0,
	} {
		if got, err := ParseSize(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
}

func TestTimes(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "1h30m": 90 * time.Minute, "1:30:00": 90 * time.Minute, "2-00:00:00": 2 * day, "1d12h": 36 * time.Hour,
		"60": 0, "0": 0, "1:30": 0, "1:61:00": 0, "-5s": 0, "": 0, "9999d": 0,
	} {
		if got, err := ParseDuration(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
	}
}

func TestWhatIsPrintedReadsBackNearlyTheSame(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		size := rapid.Int64Range(1, 1<<50).Draw(t, "size")
		if got, err := ParseSize(FormatSize(size)); err != nil || max(got-size, size-got) > 1+size/1000 {
			t.Fatalf("%d is %s, read as %d, %v", size, FormatSize(size), got, err)
		}
		seconds := seeded.Int(t, 1, 1e7)
		d := time.Duration(seconds) * time.Second
		if got, err := ParseDuration(FormatDuration(d)); err != nil || (got-d).Abs() > d/100 {
			t.Fatalf("%s is %s, read as %s, %v", d, FormatDuration(d), got, err)
		}
		clock := fmt.Sprintf("%d-%02d:%02d:%02d", seconds/86400, seconds/3600%24, seconds/60%60, seconds%60)
		if got, err := ParseDuration(clock); got != d {
			t.Fatalf("%s is read as %s, %v", clock, got, err)
		}
	})
}

func FuzzSizesAndTimes(f *testing.F) {
	for _, text := range []string{"1.5GiB", "2-01:30:00", "1h30m"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := ParseSize(text); err == nil {
			if again, err := ParseSize(ExactSize(size)); size < 0 || err != nil || again != size {
				t.Errorf("%d became %d, %v", size, again, err)
			}
		}
		if d, err := ParseDuration(text); err == nil && d < 0 {
			t.Errorf("got %s", d)
		}
	})
}
