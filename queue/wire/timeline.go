package wire

import "time"

// GetTimeline takes how far back to look.
const GetTimeline Method[time.Duration, Timeline] = "queue.timeline"

// Timeline is what has happened since the server started, oldest first. The dashboard gets it as it is.
type Timeline struct {
	Samples   []Sample   `json:"samples"`
	Decisions []Decision `json:"decisions"`
	// Tracks are those of the latest pilots, of Pilots in all.
	Tracks []Track `json:"tracks"`
	Pilots int     `json:"pilots"`
}

// Sample has the most that each figure came to since the one before.
type Sample struct {
	_  struct{} `cbor:",toarray"`
	At int64    `json:"t"` // in Unix seconds, like all times here
	// Tasks.
	Queued  int `json:"queued"`
	Running int `json:"running"`
	// Pilots, and the cores of those that run.
	Pending int `json:"pending"`
	Pilots  int `json:"pilots"`
	Cores   int `json:"cores"`
	Booked  int `json:"booked"`
}

// Decision is something that the autoscaler did to some of a pool's pilots.
type Decision struct {
	At     int64  `json:"t"`
	Pool   string `json:"pool"`
	Verb   string `json:"verb"`
	Pilots int    `json:"pilots"`
	Reason string `json:"reason"`
}

// Track is a pilot's life.
type Track struct {
	ID   string `json:"id"`
	Pool string `json:"pool"`
	Node string `json:"node"`
	// Steps each have a time, and the load from then on.
	Steps [][2]int64 `json:"steps"`
}

// A load is how many quarters of a pilot's cores are booked, rounded up, or one of these.
const (
	LoadPending = -1
	LoadGone    = -2
)
