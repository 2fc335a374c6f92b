package server

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
)

// tuneCollector bounds how much garbage may gather. Go would let it equal all that is live, which
// is too little for a small server to work quickly, and too much for a large one on a login node.
func tuneCollector() {
	const least, plenty = 16 << 20, 128 << 20
	if os.Getenv("GOGC") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(samples)
	live := max(samples[0].Value.Uint64()+samples[1].Value.Uint64(), 4<<20)
	debug.SetGCPercent(int(100 * min(max(live, least), max(plenty, live/4)) / live))
}
