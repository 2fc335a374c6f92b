package cli

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"scaler/internal/testrig"
)

var update = flag.Bool("update", false, "rewrite docs/commands.md")

const reference = "../../docs/commands.md"

// visible returns a command and those below it that users are shown.
func visible(cmd *cobra.Command) []*cobra.Command {
	commands := []*cobra.Command{cmd}
	for _, inner := range cmd.Commands() {
		if !inner.Hidden {
			commands = append(commands, visible(inner)...)
		}
	}
	return commands
}

func TestEveryHelpHasAnExampleAndTheReferenceIsCurrent(t *testing.T) {
	root := new(app).root()
	var page strings.Builder
	page.WriteString("# Commands\n\n`go test ./internal/cli -update` writes this page from the commands' own help. Every command also takes these flags:\n\n")
	fmt.Fprintf(&page, "```text\n%s```\n", root.PersistentFlags().FlagUsagesWrapped(120))
	described := map[string]string{} // the first command that has each flag
	for _, cmd := range visible(root) {
		if cmd.Example == "" {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		if cmd == root || cmd.Name() == "help" || cmd.Parent().Name() == "completion" {
			continue
		}
		own, shared := pflag.NewFlagSet("", pflag.ContinueOnError), map[string][]string{}
		own.SortFlags = false
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if first := described[f.Name+f.Usage]; first != "" {
				shared[first] = append(shared[first], "--"+f.Name)
			} else if root.PersistentFlags().Lookup(f.Name) == nil {
				own.AddFlag(f)
				described[f.Name+f.Usage] = cmd.Name()
			}
		})
		fmt.Fprintf(&page, "\n## %s\n\n%s.\n\n```text\n%s\n", strings.TrimSuffix(cmd.UseLine(), " [flags]"), cmd.Short, cmd.Example)
		if own.HasAvailableFlags() {
			page.WriteString("\n" + own.FlagUsagesWrapped(120))
		}
		page.WriteString("```\n")
		for _, first := range slices.Sorted(maps.Keys(shared)) {
			fmt.Fprintf(&page, "\nAs for `%s`: `%s`.\n", first, strings.Join(shared[first], " "))
		}
	}
	if *update {
		testrig.Must(t, os.WriteFile(reference, []byte(page.String()), 0o644))
	} else if have, _ := os.ReadFile(reference); string(have) != page.String() {
		t.Error("docs/commands.md has drifted: run go test ./internal/cli -update")
	}
}

var (
	quoted      = regexp.MustCompile("`([^`\n]+)`")
	flagName    = regexp.MustCompile(`(?:^|[ \[])--([a-z][a-z-]+)`)
	linkTarget  = regexp.MustCompile(`\]\(([^)#]*)#?([^)]*)\)`)
	headingText = regexp.MustCompile(`(?m)^#+ (.*)$`)
)

func TestTheDocsNameOnlyWhatExists(t *testing.T) {
	root := new(app).root()
	hasFlag := func(cmd *cobra.Command, name string) bool {
		return name == "help" || cmd.Flags().Lookup(name) != nil || root.PersistentFlags().Lookup(name) != nil
	}
	pages, _ := filepath.Glob("../../docs/*.md")
	for _, path := range append(pages, "../../README.md", "../../CHANGELOG.md") {
		text, err := os.ReadFile(path)
		testrig.Must(t, err)
		for _, match := range quoted.FindAllStringSubmatch(string(text), -1) {
			line, _, _ := strings.Cut(match[1], " -- ")
			candidates := visible(root)
			if words := strings.Fields(line); len(words) > 1 && words[0] == "scaler" {
				cmd, _, err := root.Find(words[1:2])
				if candidates = []*cobra.Command{cmd}; err != nil {
					t.Errorf("%s: `%s`: %v", path, line, err)
				}
			} else if !strings.HasPrefix(line, "--") {
				continue
			}
			for _, name := range flagName.FindAllStringSubmatch(line, -1) {
				if !slices.ContainsFunc(candidates, func(cmd *cobra.Command) bool { return hasFlag(cmd, name[1]) }) {
					t.Errorf("%s: `%s` has an unknown flag", path, line)
				}
			}
		}
		for _, link := range linkTarget.FindAllStringSubmatch(string(text), -1) {
			checkLink(t, path, filepath.Join(filepath.Dir(path), cmp.Or(link[1], filepath.Base(path))), link[2])
		}
	}
}

func checkLink(t *testing.T, from, target, anchor string) {
	_, err := os.Stat(target)
	text, _ := os.ReadFile(target) // a directory has no headings
	found := slices.ContainsFunc(headingText.FindAllStringSubmatch(string(text), -1), func(heading []string) bool {
		return strings.ReplaceAll(strings.ToLower(heading[1]), " ", "-") == anchor
	})
	if err != nil || anchor != "" && !found {
		t.Errorf("%s links to %s#%s", from, target, anchor)
	}
}
