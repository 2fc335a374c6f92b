package server

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"scaler/configs"
)

const loopback = "127.0.0.1"

type endpoint struct {
	host string
	port int
}

func (e endpoint) String() string { return net.JoinHostPort(e.host, strconv.Itoa(e.port)) }

// chooseEndpoint picks where to listen. Local pilots need nothing beyond loopback.
func chooseEndpoint(network configs.Network, onlyLocal bool) (endpoint, error) {
	listen, err := configs.ParseListen(network.Listen)
	if err != nil {
		return endpoint{}, err
	}
	chosen := endpoint{host: listen.Host}
	if chosen.host == "" {
		if chosen.host = "0.0.0.0"; onlyLocal {
			chosen.host = loopback
		}
	}
	for chosen.port = listen.FirstPort; chosen.port <= listen.LastPort; chosen.port++ {
		var trial net.Listener
		if trial, err = net.Listen("tcp", chosen.String()); err == nil {
			return chosen, trial.Close()
		}
	}
	return chosen, fmt.Errorf("cannot listen on %s; choose another address with --listen: %w", network.Listen, err)
}

// addresses lists where a server on the endpoint may be reached. It asks the kernel, and sends nothing.
func addresses(listening endpoint, advertise, hostname string) ([]string, error) {
	hosts := []string{listening.host}
	everywhere := net.ParseIP(listening.host).IsUnspecified()
	if everywhere {
		hosts = []string{loopback}
	}
	if advertise != "" {
		hosts = append(hosts, strings.Split(advertise, ",")...)
	} else if everywhere {
		own, err := net.InterfaceAddrs()
		if err != nil {
			return nil, fmt.Errorf("cannot list this host's addresses; name one with --advertise: %w", err)
		}
		for _, address := range own {
			if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
				hosts = append(hosts, network.IP.String())
			}
		}
		hosts = append(hosts, hostname)
	}
	var list []string
	for _, address := range hosts {
		if _, _, err := net.SplitHostPort(address); err != nil {
			address = endpoint{strings.Trim(address, "[]"), listening.port}.String()
		}
		if !slices.Contains(list, address) {
			list = append(list, address)
		}
	}
	return list, nil
}
