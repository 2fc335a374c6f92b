package configs

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/pflag"
	"github.com/spf13/viper"
)

// AddCommonFlags adds the flags that every command has.
func AddCommonFlags(flags *pflag.FlagSet) {
	flags.String("dir", "", "the state `DIRECTORY` (default ~/.scaler)")
	flags.String("log-level", "info", "how much a server or pilot logs: `debug|info|warn|error`")
}

// AddClusterFlags adds a flag for each setting of a Cluster.
func AddClusterFlags(flags *pflag.FlagSet) {
	for _, s := range settings {
		flags.String(s.name, s.fallback, s.usage)
	}
}

// Settings are what the flags and the environment say.
type Settings struct {
	Dir      string
	LogLevel hclog.Level
	Given    Given
}

func variable(name string) string {
	return "SCALER_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

// Load reads and checks the settings. Values stay text until our own parsers see them, since
// viper's conversions would take 010 for 8 and 3600 for nanoseconds.
func Load(flags *pflag.FlagSet) (Settings, error) {
	v := viper.New()
	v.SetEnvPrefix("scaler")
	v.SetEnvKeyReplacer(strings.NewReplacer("-", "_"))
	v.AutomaticEnv()
	if err := v.BindPFlags(flags); err != nil {
		return Settings{}, err
	}
	loaded := Settings{LogLevel: hclog.LevelFromString(v.GetString("log-level")), Given: Given{}}
	if loaded.LogLevel == hclog.NoLevel {
		return loaded, fmt.Errorf("--log-level: %q is not one of debug, info, warn and error", v.GetString("log-level"))
	}
	for _, s := range settings {
		if v.IsSet(s.name) {
			loaded.Given[s.name] = v.GetString(s.name)
		}
	}
	if _, err := Defaults().With(loaded.Given); err != nil {
		return loaded, err
	}
	var err error
	loaded.Dir, err = stateDir(v.GetString("dir"))
	return loaded, err
}

func stateDir(given string) (string, error) {
	if given == "" {
		given = "~/.scaler"
	}
	if rest, ok := strings.CutPrefix(given, "~/"); ok { // a shell leaves it alone in --dir=~/x
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("%w: name a state directory with --dir", err)
		}
		given = filepath.Join(home, rest)
	}
	return filepath.Abs(given)
}
