package template

import (
	"os/exec"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"scaler/internal/testrig/seeded"
	"scaler/queue/sweep"
)

func expand(value string, argv ...string) ([]string, error) {
	args, err := Scope{Fields: []string{"alpha"}}.Command(argv)
	if err != nil {
		return nil, err
	}
	return (&sweep.Launch{Args: args}).Argv(7, []string{value})
}

func TestPlaceholders(t *testing.T) {
	for text, want := range map[string]string{
		"{i}-{alpha}": "7-v", "{{alpha}}": "{alpha}", "${alpha}": "${alpha}", "{print $1}": "{print $1}", "{}": "{}", `{"a":{alpha}}`: `{"a":v}`,
	} {
		if got, err := expand("v", text); err != nil || got[0] != want {
			t.Errorf("%s: got %q, %v", text, got, err)
		}
	}
}

func TestWhatCannotBeMadeSafeIsRefused(t *testing.T) {
	for want, argv := range map[string][]string{
		"did you mean {alpha}": {"echo", "{Alpha}"},
		"not a whole number":   {"bash", "-c", "echo $(({alpha} + 1))"},
		"quoted delimiter":     {"sh", "-c", "cat <<'E'\n{alpha}\nE"},
		"tcsh script":          {"tcsh", "-c", "echo {alpha}"},
		"not valid shell":      {"sh", "-c", "echo '{alpha}"},
	} {
		if got, err := expand("x[$(id)]", argv...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %q, %v", argv, got, err)
		}
	}
}

func TestAnyValueIsOneWordToARealShell(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		value := seeded.Text(t)
		word := seeded.Pick(t, `x{alpha}x`, `"x{alpha}x"`, `'x{alpha}x'`, `"$(printf %s x{alpha}x)"`, "\"`printf %s 'x{alpha}x'`\"", `${none:-x{alpha}x}`)
		argv, err := expand(value, seeded.Pick(t, "sh", "bash"), "-c", "printf '[%s]' "+word)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); string(got) != "[x"+value+"x]" {
			t.Fatalf("%q printed %q, %v", argv, got, err)
		}
	})
}

// FuzzScripts checks that a value's text never reaches a script outside quotes that we put there.
func FuzzScripts(f *testing.F) {
	for _, script := range []string{`echo {v} "{v}" '{v}' $(cat {v})`, "cat <<E\n{v}\nE", "echo $(({i}+1)) {{v}} ${HOME}"} {
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script string) {
		args, err := Scope{Fields: []string{"v"}}.Command([]string{"sh", "-c", "--", script})
		if err != nil {
			return
		}
		for _, part := range args[3] {
			if part.Form == sweep.Plain && part.Field != sweep.IndexField {
				t.Errorf("a value stands bare in %+v", args[3])
			}
		}
	})
}
