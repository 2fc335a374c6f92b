package configs

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"github.com/spf13/viper"
)

// AddCommonFlags adds the flags that every command has.
func AddCommonFlags(flags *pflag.FlagSet) {
	flags.String("dir", "", "the state `DIRECTORY` (default ~/.scaler)")
	flags.String("config", "", "read this `FILE` alone (default: scaler.hcl, .yaml or .yml here, over the user's and the site's)")
	for _, s := range logSettings {
		flags.String(s.flag, s.fallback, s.usage)
	}
}

// OnFinish is a setting of the server, and also a flag of a sweep.
const OnFinish = "on-finish"

const ownFlag = "own"

// MarkOwn says that a flag is the command's own, and not the setting of the same name.
func MarkOwn(flags *pflag.FlagSet, name string) { _ = flags.SetAnnotation(name, ownFlag, []string{}) } // it has just been added

func isOwn(flag *pflag.Flag) bool {
	_, own := flag.Annotations[ownFlag]
	return own
}

// flagSettings lists the settings that have a flag, in the order of the help.
func flagSettings() (list []setting[struct{}]) {
	for _, s := range clusterSettings {
		list = append(list, setting[struct{}]{flag: s.flag, fallback: s.fallback, usage: s.usage})
	}
	var ofPools []setting[struct{}]
	for _, s := range poolSettings {
		if s.flag != "" {
			ofPools = append(ofPools, setting[struct{}]{flag: s.flag, fallback: s.fallback, usage: s.usage})
		}
	}
	return slices.Insert(list, 1, ofPools...)
}

// AddClusterFlags adds a flag for each setting of a Cluster, or for those named.
func AddClusterFlags(flags *pflag.FlagSet, only ...string) {
	for _, s := range flagSettings() {
		if flags.Lookup(s.flag) == nil && (only == nil || slices.Contains(only, s.flag)) {
			if flags.String(s.flag, s.fallback, s.usage); s.flag == "whole-nodes" || s.flag == "in-job" {
				flags.Lookup(s.flag).NoOptDefVal = "true"
			}
		}
	}
}

// Settings are what the flags, the environment and the files say.
type Settings struct {
	Dir string
	// DirGiven says that Dir is not the default.
	DirGiven bool
	Logging  Logging
	Choices  Choices
}

func variable(name string) string {
	return "SCALER_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

func given(v *viper.Viper) Given {
	found := Given{}
	for _, s := range flagSettings() {
		if v.IsSet(s.flag) {
			found[s.flag] = v.GetString(s.flag)
		}
	}
	return found
}

// Reliance is what a command needs files for. A mistake in one stops no command that can do without.
type Reliance uint8

// The reliances.
const (
	ForAll Reliance = iota
	ForDir
	ForNothing
)

// Load reads and checks the settings. Values stay text until our own parsers see them, since
// viper's conversions would take 010 for 8 and 3600 for nanoseconds.
func Load(flags *pflag.FlagSet, reliance Reliance) (loaded Settings, err error) {
	v := viper.New()
	v.SetEnvPrefix("scaler")
	v.SetEnvKeyReplacer(strings.NewReplacer("-", "_"))
	v.AutomaticEnv()
	flags.VisitAll(func(flag *pflag.Flag) {
		if !isOwn(flag) {
			_ = v.BindPFlag(flag.Name, flag) // it fails only for no flag
		}
	})
	files := newLayers()
	if reliance == ForAll || reliance == ForDir && (!v.IsSet("dir") || flags.Changed("config")) {
		if files, err = readFiles(v.GetString("config")); err != nil {
			return loaded, err
		}
	}
	if err := readQueueVariable(&files.Queue); err != nil {
		return loaded, err
	}
	loaded.Choices = Choices{Flags: given(v), Files: files.Files}
	if _, err := loaded.Choices.Cluster(); err != nil {
		return loaded, err
	}
	logging := Given{}
	for _, s := range logSettings {
		if logging[s.flag] = cmp.Or(files.viper.GetString(s.flag), s.fallback); v.IsSet(s.flag) {
			logging[s.flag] = v.GetString(s.flag)
		}
	}
	if err := lay(logSettings, logging, &loaded.Logging); err != nil {
		return loaded, err
	}
	dir := cmp.Or(v.GetString("dir"), files.viper.GetString("dir"))
	loaded.DirGiven = dir != ""
	loaded.Dir, err = absolute(cmp.Or(dir, "~/.scaler"))
	return loaded, err
}

func absolute(given string) (string, error) {
	if rest, ok := strings.CutPrefix(given, "~/"); ok { // a shell leaves it alone in --dir=~/x
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("%w: name a state directory with --dir", err)
		}
		given = filepath.Join(home, rest)
	}
	return filepath.Abs(given)
}
