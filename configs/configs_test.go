package configs_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"scaler/configs"
	"scaler/internal/testrig"
	"scaler/internal/testrig/seeded"
)

func load(args ...string) (configs.Cluster, error) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	configs.AddCommonFlags(flags)
	configs.AddClusterFlags(flags)
	if err := flags.Parse(args); err != nil {
		return configs.Cluster{}, err
	}
	settings, err := configs.Load(flags, configs.ForAll)
	if err != nil {
		return configs.Cluster{}, err
	}
	cluster, err := settings.Choices.Cluster()
	for i := range cluster.Pools {
		cluster.Pools[i].Source = ""
	}
	return cluster, err
}

func write(t *testing.T, path, text string) string {
	testrig.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	testrig.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func loadText(t *testing.T, name, text string) (configs.Cluster, error) {
	return load("--config", write(t, filepath.Join(t.TempDir(), name), text))
}

func TestTheExamplesAgreeHoweverTheyAreSaved(t *testing.T) {
	want, err := load("--config=example.hcl")
	testrig.Must(t, err)
	if small, big := want.Pools[0], want.Pools[1]; small.Account != "0123" || small.Setup[0] != "export PATH=${HOME}/tools/bin:${PATH}" ||
		big.Walltime != 24*time.Hour || big.Mem != 72<<30 || want.MaxNodes != 20 || want.Resources["matlab"] != 5 {
		t.Errorf("got %+v", want)
	}
	for _, name := range []string{"example.hcl", "example.yaml"} {
		content, err := os.ReadFile(name)
		testrig.Must(t, err)
		text := string(content)
		wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		for i, variant := range []string{
			text, "\ufeff" + text, wide, strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "\n", "\r"), strings.TrimSpace(text), strings.ReplaceAll(text, "max_nodes", "Max-Nodes"),
		} {
			if got, err := loadText(t, name, variant); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%s, variant %d: got %+v, %v", name, i, got, err)
			}
		}
	}
}

func TestTheGridEngineExampleLoads(t *testing.T) {
	if got, err := load("--config=gridengine.hcl"); err != nil || got.Pools[0].Scheduler != "custom" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestValuesStayAsTyped(t *testing.T) {
	want := []configs.Pool{{Name: "A100.Large", Account: "0123", MaxNodes: 10, Labels: map[string]string{"Python": "3.10", "ecc": "true"}}, {Name: "bare"}}
	for name, text := range map[string]string{
		"a.hcl":  "pool \"A100.Large\" {\n account = 0123\n max_nodes = 010\n labels {\n Python = 3.10\n ecc = true\n }\n}\npool \"bare\" {}",
		"a.yaml": "x-base: &base {account: 0123, max_nodes: 1}\npools:\n  A100.Large:\n    <<: *base\n    max_nodes: 010\n    labels: {Python: 3.10, ecc: true}\n  bare:\n",
	} {
		if got, err := loadText(t, name, text); err != nil || !reflect.DeepEqual(got.Pools, want) || got.MaxNodes != 10 {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestEveryMistakeHasItsLineAndARemedy(t *testing.T) {
	for _, c := range [][3]string{
		{"a.hcl", "\nmax_node = 3", "a.hcl:2: there is no key \"max_node\": did you mean max_nodes?"},
		{"a.hcl", "pool \"a\" {\n  memory = \"4G\"\n}", ":2: there is no key \"memory\": did you mean mem?"},
		{"a.hcl", "pool \"a\" {\n  walltime = 4h\n}", `write walltime = "4h"`},
		{"a.hcl", "pool \"a\" {\n  walltime = 3600\n  mem = 24\n}", `:3: mem: "24" is not a size`},
		{"a.hcl", "pool \"a\" {}\npool \"a\" {}", ":2: a is given twice, here and on line 1"},
		{"a.hcl", "pool {}", `:1: a pool has one name`},
		{"a.hcl", "max_nodes = 2 * 4", `:1: "2 * 4" is an expression`},
		{"a.hcl", "max_nodes: 2", "end the file's name in .yaml"},
		{"a.hcl", "cpus = 2", ":1: cpus does not go here: put it inside a pool"},
		{"a.hcl", "a = " + strings.Repeat("[", 100_000), ":1: brackets may nest 16 deep"},
		{"a.hcl", "resources = {a = 1}\npool \"p\" { resources = {a = 1} }", ":2: resource a is counted both"},
		{"a.yaml", "pools:\n  a:\n    max_nodes: 2.9", `a.yaml:3: max_nodes: "2.9" is not a whole number`},
		{"a.yaml", "pools:\n  a:\n    node_cpus: 2", ":3: node_cpus does not go here: in a pool it is called cpus"},
		{"a.yaml", "pools:\n  a:\n    scheduler: slrum", `did you mean slurm?`},
		{"a.yaml", "pools:\n  - name: a", ":1: pools takes a table"},
		{"a.yaml", "pools:\n\ta: 1", ":2: found character that cannot start any token: indent with spaces"},
		{"a.yaml", "account:\n", ":1: account has no value"},
		{"a.yaml", "max_nodes: 1\nMAX_NODES: 2", ":2: max_nodes is given twice"},
		{"a.yaml", "max_nodes: 1\n---\nmax_nodes: 2", "a second document"},
		{"a.yaml", "max_nodes = 1", "end the file's name in .hcl"},
		{"a.yaml", "x-a: &a [*a]", "nested 16 deep"},
		{"a.yaml", "custom:\n  submit: qsub -N {nam}", ":2: submit: {nam} is not a parameter: did you mean {name}?"},
		{"a.yaml", "custom:\n  cancel: qdel all", "it must pass the job's {id}"},
		{"a.yaml", "lsf:\n  memory_unit: bytes", ":2: memory_unit: \"bytes\" is not one of KB"},
		{"a.json", "{}", "end its name in .hcl, .yaml or .yml"},
	} {
		if _, err := loadText(t, c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%.60q: want %q, got %v", c[1], c[2], err)
		}
	}
}

func TestLayers(t *testing.T) {
	root := t.TempDir()
	t.Setenv("SCALER_SITE_DIR", root+"/site")
	t.Setenv("XDG_CONFIG_HOME", root)
	write(t, root+"/site/scaler.hcl", "account = \"site\"\nidle_timeout = \"1m\"\npool \"a\" {\n partition = \"pa\"\n max_nodes = 500\n labels = {x = 1}\n}\npool \"b\" { partition = \"pb\" }")
	write(t, root+"/scaler/scaler.yaml", "account: user\nmax_disk: 1G\npools: {a: {cpus: 4}}")
	t.Chdir(filepath.Dir(write(t, root+"/project/scaler.yml", "max_disk: 2G\npools: {a: {labels: {y: 2}}}")))
	t.Setenv("SCALER_IDLE_TIMEOUT", "2m")
	t.Setenv("SCALER_WALLTIME", "1h")
	got, err := load("--walltime=2h", "--partition=pa")
	want := configs.Cluster{
		Pools:   []configs.Pool{{Name: "a", Partition: "pa", Account: "user", CPUs: 4, MaxNodes: 500, Walltime: 2 * time.Hour, Labels: map[string]string{"x": "1", "y": "2"}}},
		Network: configs.Network{AckDeadline: 30 * time.Second}, Limits: configs.Limits{MaxNodes: 4, Prefer: "balanced", IdleTimeout: 2 * time.Minute, MaxDisk: 2 << 30},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, err := load("--scheduler=local"); err != nil || len(got.Pools) != 1 || got.Pools[0].Account != "" {
		t.Errorf("for this machine, got %+v, %v", got, err)
	}
	write(t, "scaler.hcl", "")
	if _, err := load(); err == nil || !strings.Contains(err.Error(), "both scaler.hcl and scaler.yml") {
		t.Errorf("got %v", err)
	}
}

func TestADraftReadsBackInBothFormats(t *testing.T) {
	seeded.Check(t, func(r *rapid.T) {
		want := configs.Pool{
			Name: "a.B", Scheduler: "slurm", Account: seeded.Pick(r, "", "007", "no"), CPUs: seeded.Int(r, 1, 256), Mem: int64(seeded.Int(r, 1, 1<<20)) << 20,
			GPUs: new(seeded.Int(r, 0, 8)), Walltime: time.Duration(seeded.Int(r, 1, 9999)) * time.Minute,
			SubmitArgs: []string{"-" + strings.ReplaceAll(seeded.Text(r), "$$", "$x")}, Labels: map[string]string{"gpu": seeded.Pick(r, "1.10", "a100")},
		}
		name := seeded.Pick(r, configs.FileNames...)
		text, _ := configs.Draft(name, configs.Cluster{Pools: []configs.Pool{want}, Limits: configs.Limits{MaxNodes: 4}})
		if got, err := loadText(t, name, text); err != nil || !reflect.DeepEqual(got.Pools[0], want) {
			r.Fatalf("%s\ngot %+v, %v", text, got, err)
		}
	})
}

func FuzzFiles(f *testing.F) {
	for _, name := range []string{"example.hcl", "example.yaml", "gridengine.hcl"} {
		text, err := os.ReadFile(name)
		if f.Add(string(text)); err != nil {
			f.Fatal(err)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, name := range []string{"a.hcl", "a.yaml"} {
			if cluster, err := loadText(t, name, text); err == nil && len(cluster.Pools) == 0 || err != nil && !strings.Contains(err.Error(), name) {
				t.Fatalf("%s: %+v, %v", name, cluster, err)
			}
		}
	})
}
