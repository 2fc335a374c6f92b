package configs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/viper"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// FileNames are the names under which a file is looked for.
var FileNames = []string{"scaler.hcl", "scaler.yaml", "scaler.yml"}

var lineEnd = regexp.MustCompile(`\r\n?`)

var readers = map[string]func([]byte, *mistakes) *node{"hcl": readHCL, "yaml": readYAML, "yml": readYAML}

// layers reads files, each over those before it. It is viper's decoder for both formats: viper merges
// the top-level settings, and pools stay here, since it would change the case of their names.
type layers struct {
	Files
	viper *viper.Viper
	path  string
	// asked has the limit of each pool that the user, and not the site, has given one.
	asked  map[string]int
	isSite bool
}

func newLayers() *layers {
	l := &layers{asked: map[string]int{}}
	l.viper = viper.NewWithOptions(viper.WithDecoderRegistry(l))
	return l
}

// Decoder implements viper.DecoderRegistry.
func (l *layers) Decoder(string) (viper.Decoder, error) { return l, nil }

// Decode implements viper.Decoder.
func (l *layers) Decode(source []byte, into map[string]any) error {
	source, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), source)
	if err != nil {
		return fmt.Errorf("%s: %w", l.path, err)
	}
	m := &mistakes{path: l.path}
	if root := readers[format(l.path)](lineEnd.ReplaceAll(source, []byte("\n")), m); root != nil {
		for _, f := range m.table(field{value: root}, asKey) {
			l.readTop(f, m, into)
		}
	}
	return m.err()
}

func format(path string) string { return strings.ToLower(strings.TrimPrefix(filepath.Ext(path), ".")) }

func checkFormat(path string) error {
	if readers[format(path)] == nil {
		return fmt.Errorf("%s: end its name in .hcl, .yaml or .yml, to say which format it is in", path)
	}
	return nil
}

func (l *layers) readTop(f field, m *mistakes, into map[string]any) {
	flag, text := strings.ReplaceAll(f.key, "_", "-"), f.value.text
	cluster := slices.IndexFunc(clusterSettings, func(s setting[Cluster]) bool { return s.flag == flag })
	pool := slices.IndexFunc(poolSettings, func(s setting[Pool]) bool { return s.flag == flag && flag != "" })
	logging := slices.IndexFunc(logSettings, func(s setting[Logging]) bool { return s.flag == flag })
	switch {
	case f.key == "pools":
		l.readPools(f, m)
		return
	case f.key == "resources":
		l.Resources = readResources(l.Resources, f, m)
		return
	case f.key == "lsf":
		readBlock(lsfSettings, &l.Dialects.LSF, f, m, nil, nil)
		return
	case f.key == "queue":
		readBlock(queueSettings(filepath.Dir(l.path)), &l.Queue, f, m, nil, nil)
		return
	case f.key == "custom":
		readCustom(&l.Dialects.Custom, f, m)
		return
	case cluster >= 0:
		clusterSettings[cluster].read(new(Cluster), f, m)
	case pool >= 0:
		poolSettings[pool].read(new(Pool), f, m)
	case logging >= 0:
		logSettings[logging].read(new(Logging), f, m)
	case f.key == "dir":
		if _, ok := m.scalar(f); ok && strings.Contains(text, "$") {
			m.add(f.line, "dir: variables are not filled in: write the path out, start it with ~/, or set SCALER_DIR")
		} else if !filepath.IsAbs(text) && !strings.HasPrefix(text, "~/") {
			text = filepath.Join(filepath.Dir(l.path), text)
		}
	default:
		m.unknown(f, topKeys(), misplacedAtTop())
	}
	into[flag] = text
}

func (l *layers) readPools(f field, m *mistakes) {
	for _, described := range m.table(f, asTyped) {
		i := slices.IndexFunc(l.Pools, func(p Pool) bool { return p.Name == described.key })
		if i < 0 {
			i, l.Pools = len(l.Pools), append(l.Pools, Pool{Name: described.key})
		}
		if i == MaxPools {
			m.add(described.line, "there may be %d pools at most", MaxPools)
		}
		pool := &l.Pools[i]
		before := pool.MaxNodes
		pool.MaxNodes = 0
		if pool.read(described, m); pool.MaxNodes > 0 && !l.isSite {
			l.asked[pool.Name] = pool.MaxNodes
		}
		pool.MaxNodes = cmp.Or(pool.MaxNodes, before)
	}
}

func topKeys() []string {
	keys := []string{"pools", "resources", "dir", "lsf", "custom", "queue"}
	for _, s := range logSettings {
		keys = append(keys, asKey(s.flag))
	}
	for _, s := range flagSettings() {
		keys = append(keys, asKey(s.flag))
	}
	return keys
}

func misplacedAtTop() map[string]string {
	advice := map[string]string{}
	for _, key := range keysOf(poolSettings, new(Pool).compound(nil)) {
		advice[key] = "put it inside a pool"
	}
	return advice
}

func (l *layers) add(path string, isSite bool) error {
	info, err := os.Stat(path)
	switch err = cmp.Or(err, checkFormat(path)); {
	case err != nil:
		return err
	case !info.Mode().IsRegular() || info.Size() > maxFileBytes:
		return fmt.Errorf("%s: a configuration must be a plain file of at most %d KiB", path, maxFileBytes>>10)
	}
	l.path, l.isSite = path, isSite
	l.viper.SetConfigFile(path)
	l.viper.SetConfigType(format(path))
	err = l.viper.MergeInConfig()
	if parse, ok := errors.AsType[viper.ConfigParseError](err); ok {
		return parse.Unwrap()
	}
	return err
}

// finish collects the top-level settings. Without a limit there, the pools' own limits add up.
func (l *layers) finish() error {
	l.Settings = given(l.viper)
	sum := 0
	for _, limit := range l.asked {
		sum += limit
	}
	if defaults, _ := (Choices{}).Cluster(); l.Settings["max-nodes"] == "" && sum > defaults.MaxNodes {
		l.Settings["max-nodes"] = strconv.Itoa(min(sum, MaxNodes))
	}
	for _, pool := range l.Pools {
		for name := range pool.Resources {
			if _, shared := l.Resources[name]; shared {
				return fmt.Errorf("%s: resource %s is counted both for each node of pool %s and across the cluster: rename one", pool.Source, name, pool.Name)
			}
		}
	}
	return nil
}

// find returns the file in a directory, if there is one.
func find(dir string) (path string, err error) {
	for _, name := range FileNames {
		candidate := filepath.Join(dir, name)
		info, err := os.Stat(candidate)
		switch {
		case errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR):
			continue
		case err != nil:
			return "", err
		case path != "":
			return "", fmt.Errorf("there are both %s and %s: delete one, or name one with --config", path, candidate)
		}
		// Its setup lines would run under the user's name.
		if owner := int(info.Sys().(*syscall.Stat_t).Uid); dir == "." && owner != 0 && owner != os.Geteuid() {
			return "", fmt.Errorf("%s belongs to another user: if you trust it, name it with --config", candidate)
		}
		path = candidate
	}
	return path, nil
}

// readFiles reads the named file alone or, with none named, the site's, the user's and the project's.
func readFiles(named string) (*layers, error) {
	l := newLayers()
	if named != "" {
		l.Project = true
		return l, cmp.Or(l.add(named, false), l.finish())
	}
	dirs := []string{cmp.Or(os.Getenv("SCALER_SITE_DIR"), "/etc/scaler"), "."}
	if own, err := os.UserConfigDir(); err == nil {
		dirs = slices.Insert(dirs, 1, filepath.Join(own, "scaler"))
	}
	for i, dir := range dirs {
		path, err := find(dir)
		if path != "" {
			l.Project, err = dir == ".", l.add(path, i == 0)
		}
		if err != nil {
			return nil, err
		}
	}
	return l, l.finish()
}
