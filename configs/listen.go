package configs

import (
	"fmt"
	"net"
	"strconv"
	"strings"
)

// Listen is where a server may listen. An empty Host is the default; ports of zero mean any.
type Listen struct {
	Host                string
	FirstPort, LastPort int
}

// ParseListen reads HOST, HOST:PORT or HOST:FIRST-LAST. Ports may also stand alone.
func ParseListen(text string) (Listen, error) {
	host, ports, err := net.SplitHostPort(text)
	if err != nil {
		if text == "" || strings.Trim(text, "0123456789-") != "" {
			return Listen{Host: strings.Trim(text, "[]")}, checkWord(text)
		}
		ports = text
	}
	first, last, isRange := strings.Cut(ports, "-")
	if !isRange {
		last = first
	}
	low, lowErr := strconv.ParseUint(first, 10, 16)
	high, highErr := strconv.ParseUint(last, 10, 16)
	if lowErr != nil || highErr != nil || high < low {
		return Listen{}, fmt.Errorf("%q is not a port or a range of ports, such as 7000 or 7000-7100", ports)
	}
	return Listen{Host: host, FirstPort: int(low), LastPort: int(high)}, nil
}
