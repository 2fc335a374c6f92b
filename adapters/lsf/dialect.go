package lsf

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"scaler/adapters"
)

// Settings overrule what is read from the site.
type Settings struct {
	// MemoryUnit is that of a bare amount, in bytes. Zero: as the site says.
	MemoryUnit int64 `json:"memory_unit,omitempty"`
	// ReservePerSlot says whether reserved memory counts for each slot. Nil: as the site says.
	ReservePerSlot *bool `json:"reserve_per_slot,omitempty"`
	// ScriptAsArgument is for a bsub that does not read its script from stdin.
	ScriptAsArgument bool `json:"script_as_argument,omitempty"`
}

// dialect is how a site wants to be asked.
type dialect struct {
	ibm, suffixes, perSlot bool
	limitUnit, reserveUnit int64
	parameters             string
}

var (
	noCluster   = regexp.MustCompile(`Unable to open file lsf.conf|lsf.conf.*No such file`)
	ibmVersion  = regexp.MustCompile(`(?:IBM|Platform).* LSF\D*(\d+)\.(\d+)(?:\.(\d+))?(?:\.(\d+))?`)
	unitSetting = regexp.MustCompile(`(?m)^\s*LSF_UNIT_FOR_LIMITS\s*=\s*"?(\w)`)
	perSlot     = regexp.MustCompile(`(?i)RESOURCE_RESERVE_PER_(TASK|SLOT) *= *Y`)
)

// unit returns the size of K, M, G or T, in either case, and zero for anything else.
func unit(letter string) int64 {
	if i := strings.Index("KMGT", strings.ToUpper(letter)); i >= 0 && len(letter) == 1 {
		return 1 << (10 * (i + 1))
	}
	return 0
}

func (a *Adapter) site(ctx context.Context) (*dialect, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.dialect != nil {
		return a.dialect, nil
	}
	identity, err := a.runner.Run(ctx, "lsid")
	if adapters.Says(err, noCluster) {
		return nil, fmt.Errorf("%w: %w", adapters.ErrNoCluster, err)
	} else if err != nil {
		return nil, err
	}
	parameters, err := a.runner.Run(ctx, "bparams", "-l")
	if err != nil {
		return nil, err
	}
	d := &dialect{parameters: strings.Join(parameters, "\n"), limitUnit: 1 << 20, reserveUnit: 1 << 20}
	if m := ibmVersion.FindStringSubmatch(strings.Join(identity, "\n")); m != nil {
		version := []int{adapters.Number(m[1]), adapters.Number(m[2]), adapters.Number(m[3]), adapters.Number(m[4])}
		d.ibm, d.limitUnit, d.suffixes = true, 1<<10, a.settings.MemoryUnit == 0 && slices.Compare(version, []int{10, 1, 0, 2}) >= 0
	}
	if given := cmp.Or(a.settings.MemoryUnit, configuredUnit()); given > 0 {
		d.limitUnit, d.reserveUnit = given, given
	}
	d.perSlot = *cmp.Or(a.settings.ReservePerSlot, new(perSlot.MatchString(d.parameters)))
	a.dialect = d
	return d, nil
}

func configuredUnit() int64 {
	text, _ := os.ReadFile(filepath.Join(cmp.Or(os.Getenv("LSF_ENVDIR"), "/etc"), "lsf.conf")) // lsid has read it, so we can
	settings := unitSetting.FindAllStringSubmatch(string(text), -1)
	if settings == nil {
		return 0
	}
	return unit(settings[len(settings)-1][1])
}

// amount writes a size, rounded up, for an option whose bare numbers are in that unit.
func (d *dialect) amount(size, bare int64) string {
	if d.suffixes {
		return strconv.FormatInt(adapters.Megabytes(size), 10) + "MB"
	}
	return strconv.FormatInt((size+bare-1)/bare, 10)
}
