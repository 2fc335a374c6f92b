package autoscaler

import "time"

// Preference says how waiting is traded against core-hours.
type Preference struct {
	// bridge is the part of a queue wait, up to longestBridge, that a pilot idles for in case more work comes.
	bridge        float64
	longestBridge time.Duration
	// odds is how likely that must be.
	odds float64
	// gather is the part of a queue wait for which tasks that trickle in are gathered into one request.
	gather float64
	// work is how many times its start-up time a new core must have work for.
	work float64
	// share is the part of the free places that one request spreads over. The rest are for what comes next.
	share float64
	// thrift is how much a pool's cost counts against the time to finish there, as an exponent.
	thrift float64
}

// Preferences are the settings of --prefer.
var Preferences = map[string]Preference{
	"speed":    {bridge: 1, longestBridge: 30 * time.Minute, share: 0.25},
	"balanced": {bridge: 0.2, longestBridge: 30 * time.Second, odds: 0.6, gather: 0.05, work: 10, share: 1, thrift: 1},
	"cost":     {odds: 0.9, gather: 0.25, work: 30, share: 1, thrift: 4},
}
