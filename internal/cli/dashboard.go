package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"scaler/internal/dashboard"
	"scaler/internal/server"
	"scaler/internal/shell"
	"scaler/queue/client"
)

func (a *app) dashboardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Print the link to the web dashboard, and how to reach it from your own computer",
		Long: `Print the link to the web dashboard, and how to reach it from your own computer. A server that scaler up has
started on this host serves it. Otherwise this command does, until Ctrl-C. The link is a credential.`,
		Example: "  scaler dashboard --port 8787", Args: needs(0, 0),
	}
	var port int
	cmd.Flags().Var(countValue(&port, 1), "port", "listen on this `PORT` of loopback (default: --http-port, or any that is free)")
	foreground := cmd.Flags().Bool("foreground", false, "serve it from this command in any case, so that the link outlasts the server")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, restore := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		defer restore()
		return a.with(ctx, a.connector(), server.Intent{Purpose: server.Read}, func(c *server.Connection) error {
			host, _ := os.Hostname() // without one, the server is not here
			if c.Welcome.Stays && c.Welcome.Server.Host == host && !*foreground {
				address, err := client.Call(ctx, c.Client, server.OpenDashboard, port)
				if err == nil {
					a.showLink(address, host)
				}
				return err
			}
			site, err := dashboard.Open(dashboard.Options{Port: port, Client: c.Client, Wake: func(ctx context.Context) (func(), error) {
				working, err := a.connector().Connect(ctx, server.Intent{Purpose: server.Continue})
				return func() { working.Close() }, err
			}})
			if err != nil {
				return err
			}
			defer site.Close()
			a.showLink(site.Address, host)
			a.console.tell("Serving it until Ctrl-C.")
			<-ctx.Done()
			return nil
		})
	}
	return cmd
}

func (a *app) showLink(address dashboard.Address, host string) {
	a.console.printf("%s\n", address.Link())
	if name := os.Getenv("USER"); name != "" {
		host = name + "@" + host
	}
	a.console.tell("To open it from your own computer, first run there:\n  ssh -N -L %d:127.0.0.1:%[1]d %s", address.Port, shell.Quote(host))
}
