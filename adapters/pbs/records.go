package pbs

import (
	"regexp"
	"strings"
	"time"

	"scaler/adapters"
)

// record is a job, queue, server or node, as qstat -f and pbsnodes print them.
type record struct {
	name   string
	values map[string]string
}

var (
	heading   = regexp.MustCompile(`^(?:(?:Job Id|Queue|Server): *)?([\w.@\[\]-]+)$`)
	attribute = regexp.MustCompile(`^([\w.]+) = ?(.*)$`)
	sizeForm  = regexp.MustCompile(`(?i)^(\d+)([kmgt]?)([bw]?)$`)
)

func records(lines []string) (list []record) {
	for _, line := range lines {
		if m := attribute.FindStringSubmatch(line); m != nil && list != nil {
			list[len(list)-1].values[m[1]] = m[2]
		} else if m := heading.FindStringSubmatch(line); m != nil {
			list = append(list, record{m[1], map[string]string{}})
		}
	}
	return list
}

// size reads 16gb or 2097152kb. Zero stands for anything else.
func size(text string) int64 {
	m := sizeForm.FindStringSubmatch(strings.ToLower(text))
	if m == nil {
		return 0
	}
	bytes := int64(adapters.Number(m[1]))
	if m[2] != "" {
		bytes <<= 10 * (1 + strings.Index("kmgt", m[2]))
	}
	if m[3] == "w" {
		bytes *= 8
	}
	return bytes
}

// duration reads [[hours:]minutes:]seconds.
func duration(text string) (d time.Duration) {
	for part := range strings.SplitSeq(text, ":") {
		d = 60*d + time.Duration(adapters.Number(part))*time.Second
	}
	return d
}
