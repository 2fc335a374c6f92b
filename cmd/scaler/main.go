// Command scaler runs sweeps of commands on autoscaled pilot jobs. It is server, pilot and client in one.
package main

import (
	"os"

	"scaler/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
