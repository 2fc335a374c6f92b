package dashboard

import (
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"scaler/internal/view"
)

func (s *Site) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{s})
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// collector reads the status at each scrape. No label names a sweep or a pilot, as there is no end to those.
type collector struct{ *Site }

// Describe implements prometheus.Collector. Describing nothing spares registration a status.
func (collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (c collector) Collect(out chan<- prometheus.Metric) {
	status, err := c.status()
	if err != nil {
		out <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
		return
	}
	put := func(name, help string, value float64, labels prometheus.Labels) {
		kind := prometheus.GaugeValue
		if strings.HasSuffix(name, "_total") {
			kind = prometheus.CounterValue
		}
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("scaler_"+name, help, nil, labels), kind, value)
	}
	shown, flag := view.NewStatus(status), map[bool]float64{true: 1}
	put("up", "Whether a server is running tasks.", flag[shown.Server.Up], nil)
	for state, n := range shown.Tasks {
		put("tasks", "Tasks of the sweeps that exist.", float64(n), prometheus.Labels{"state": state})
	}
	put("attempts_total", "Attempts that have ended.", float64(status.Attempts), nil)
	put("sweeps_unfinished", "Sweeps with tasks that have no outcome.", float64(len(view.Current(status.Sweeps, 0))), nil)
	held, booked := map[string]int{}, map[string]int{}
	for _, pilot := range status.Pilots {
		if pilot.Phase.Joined() {
			held[pilot.Pool], booked[pilot.Pool] = held[pilot.Pool]+pilot.Size.CPUs, booked[pilot.Pool]+pilot.Booked.CPUs
		}
	}
	for _, pool := range shown.Pools {
		only := prometheus.Labels{"pool": pool.Name}
		for state, n := range map[string]int{"pending": pool.Pending, "running": pool.Running} {
			put("pilots", "Pilots.", float64(n), prometheus.Labels{"pool": pool.Name, "state": state})
		}
		put("cores_held", "Cores of running pilots.", float64(held[pool.Name]), only)
		put("cores_booked", "Cores that tasks have booked.", float64(booked[pool.Name]), only)
		put("pool_max_nodes", "The pool's limit.", float64(pool.MaxNodes), only)
		put("pool_paused", "Whether the pool is kept from growing.", flag[pool.Paused], only)
		put("pool_queue_wait_seconds", "The median wait of its latest jobs.", pool.Wait, only)
	}
	put("bad_nodes", "Nodes that are set aside.", float64(len(status.BadNodes)), nil)
	put("core_hours_spent", "Core-hours that count against the budget.", status.Budget.Spent, nil)
	put("core_hours_reserved", "Core-hours that present jobs may yet spend.", status.Budget.Reserved, nil)
	put("core_hours_limit", "The budget, or 0 for none.", status.Budget.Limit, nil)
	put("disk_used_bytes", "The size of the state directory.", float64(status.Disk.Used), nil)
	put("disk_budget_bytes", "Its budget.", float64(status.Disk.Budget), nil)
}
