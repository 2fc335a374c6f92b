package configs

import (
	"bytes"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestTheReferenceHasEveryKeyAndNoOther(t *testing.T) {
	text, err := os.ReadFile("../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	for heading, keys := range map[string][]string{
		"## Top-level keys": topKeys(), "## Pool keys": keysOf(poolSettings, new(Pool).compound(nil)), "## Queue keys": keysOf(queueSettings(""), nil),
	} {
		_, section, _ := strings.Cut(string(text), heading)
		section, _, _ = strings.Cut(section, "\n## ")
		var listed []string
		for _, cell := range regexp.MustCompile(`(?m)^\| (.*?) \|`).FindAllStringSubmatch(section, -1)[1:] {
			listed = append(listed, strings.Split(strings.ReplaceAll(cell[1], "`", ""), ", ")...)
		}
		keys = slices.DeleteFunc(slices.Sorted(slices.Values(keys)), func(key string) bool { return key == "" })
		if slices.Sort(listed); !slices.Equal(listed, keys) {
			t.Errorf("%s lists\n%q, and the keys are\n%q", heading, listed, keys)
		}
	}
	for _, s := range flagSettings() {
		if row := regexp.MustCompile("(?m)^\\| `" + asKey(s.flag) + "` \\| (.*?) \\|").FindSubmatch(text); s.fallback != "" && !bytes.Contains(row[1], []byte(s.fallback)) {
			t.Errorf("the default of %s is %s, not %s", s.flag, s.fallback, row[1])
		}
	}
}
