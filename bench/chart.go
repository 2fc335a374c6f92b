package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
)

// panel is one race in the chart.
type panel struct {
	title     string
	standings []standing
}

var panels []panel

// reach is the rate at the end of the axis, for standings with the fastest first. A leader that would flatten all other bars is cut off.
func reach(standings []standing) float64 {
	best := func(among []standing) float64 {
		return slices.MaxFunc(among, func(a, b standing) int { return cmp.Compare(a.best, b.best) }).best
	}
	if len(standings) > 1 && standings[0].rate > 10*standings[1].rate {
		return 1.2 * best(standings[1:])
	}
	return best(standings)
}

// writeChart draws a bar for each median, and a whisker for its spread. It suits a light page and a dark one.
func writeChart(path string) error {
	const left, span, pitch = 210, 440.0, 20
	var body strings.Builder
	y := 0
	for _, p := range panels {
		y += 28
		fmt.Fprintf(&body, "<text x=\"8\" y=\"%d\" font-weight=\"bold\">%s</text>\n", y, p.title)
		slices.SortStableFunc(p.standings, func(a, b standing) int { return cmp.Compare(b.rate, a.rate) })
		scale := span / reach(p.standings)
		for _, s := range p.standings {
			y += pitch
			colour := "#aab2bf"
			if strings.HasPrefix(s.name, "scaler") {
				colour = "#3b82f6"
			}
			length := func(rate float64) float64 { return min(max(1, rate*scale), span) }
			label := fmt.Sprintf("%.0f", s.rate)
			if s.rate*scale > span+1 {
				label += ", off the scale"
			}
			fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y, s.name)
			fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%.0f" height="14" fill="%s"/>`, left, y-12, length(s.rate), colour)
			fmt.Fprintf(&body, `<path d="M%.0f %dH%.0f" stroke="#333"/>`, left+length(s.slowest), y-5, left+length(s.best))
			fmt.Fprintf(&body, "<text x=\"%.0f\" y=\"%d\">%s</text>\n", left+length(s.best)+6, y, label)
		}
		y += 8
	}
	return os.WriteFile(path, fmt.Appendf(nil, "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"820\" height=\"%d\" font-family=\"sans-serif\" font-size=\"13\">\n"+
		"<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n%s</svg>\n", y+8, &body), 0o644)
}
