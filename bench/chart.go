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

// writeChart draws a bar for each median, and a whisker for its spread. It suits a light page and a dark one.
func writeChart(path string) error {
	const left, span, pitch = 210, 440.0, 20
	var body strings.Builder
	y := 0
	for _, p := range panels {
		y += 28
		fmt.Fprintf(&body, "<text x=\"8\" y=\"%d\" font-weight=\"bold\">%s</text>\n", y, p.title)
		slices.SortStableFunc(p.standings, func(a, b standing) int { return cmp.Compare(b.rate, a.rate) })
		scale := span / slices.MaxFunc(p.standings, func(a, b standing) int { return cmp.Compare(a.best, b.best) }).best
		for _, s := range p.standings {
			y += pitch
			colour := "#aab2bf"
			if strings.HasPrefix(s.name, "scaler") {
				colour = "#3b82f6"
			}
			fmt.Fprintf(&body, "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">%s</text><rect x=\"%d\" y=\"%d\" width=\"%.0f\" height=\"14\" fill=\"%s\"/>", left-8, y, s.name, left, y-12, max(1, s.rate*scale), colour)
			fmt.Fprintf(&body, "<path d=\"M%.0f %dH%.0f\" stroke=\"#333\"/><text x=\"%.0f\" y=\"%d\">%.0f</text>\n", left+s.slowest*scale, y-5, left+s.best*scale, left+s.best*scale+6, y, s.rate)
		}
		y += 8
	}
	return os.WriteFile(path, fmt.Appendf(nil, "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"720\" height=\"%d\" font-family=\"sans-serif\" font-size=\"13\">\n"+
		"<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n%s</svg>\n", y+8, &body), 0o644)
}
