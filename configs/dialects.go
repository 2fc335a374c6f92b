package configs

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"scaler/adapters/custom"
	"scaler/adapters/lsf"
	"scaler/internal/units"
)

var lsfSettings = []setting[lsf.Settings]{
	{key: "memory_unit", set: func(s *lsf.Settings, text string) (err error) {
		if s.MemoryUnit, err = units.ParseSize("1" + text); err != nil || !slices.Contains([]int64{1 << 10, 1 << 20, 1 << 30, 1 << 40}, s.MemoryUnit) {
			return fmt.Errorf("%q is not one of KB, MB, GB and TB", text)
		}
		return nil
	}},
	{key: "reserve_per_slot", set: func(s *lsf.Settings, text string) error {
		value, err := parseTruth(text)
		s.ReservePerSlot = &value
		return err
	}},
	{key: "script_as_argument", set: func(s *lsf.Settings, text string) (err error) {
		s.ScriptAsArgument, err = parseTruth(text)
		return err
	}},
}

var customSettings = []setting[custom.Settings]{
	customCommand("submit", "name", func(s *custom.Settings) *string { return &s.Submit }),
	customCommand("list", "", func(s *custom.Settings) *string { return &s.List }),
	customCommand("cancel", "id", func(s *custom.Settings) *string { return &s.Cancel }),
	customPattern("job_id", 1, func(s *custom.Settings) *string { return &s.JobID }),
	customPattern("limit", 0, func(s *custom.Settings) *string { return &s.Limit }),
	customPattern("rejected", 0, func(s *custom.Settings) *string { return &s.Rejected }),
}

// customCommand is a line that must have a placeholder: without it, jobs would be lost track of, or others' cancelled.
func customCommand(key, needs string, place func(*custom.Settings) *string) setting[custom.Settings] {
	return setting[custom.Settings]{key: key, set: func(s *custom.Settings, text string) error {
		*place(s) = text
		if _, err := custom.Command(key, text, slices.Repeat([]string{"1"}, len(custom.Placeholders[key]))...); err != nil {
			return err
		} else if needs != "" && !strings.Contains(text, "{"+needs+"}") {
			return fmt.Errorf("it must pass the job's {%s} to the scheduler", needs)
		}
		return nil
	}}
}

func customPattern(key string, groups int, place func(*custom.Settings) *string) setting[custom.Settings] {
	return setting[custom.Settings]{key: key, set: func(s *custom.Settings, text string) error {
		*place(s) = text
		pattern, err := regexp.Compile(text)
		if err == nil && pattern.NumSubexp() < groups {
			return errors.New("put ( ) around the part that is the id")
		}
		return err
	}}
}

func readCustom(into *custom.Settings, block field, m *mistakes) {
	readBlock(customSettings, into, block, m, map[string]func(field){"states": func(f field) {
		into.States = readNamed(into.States, f, m, "state", func(text string) (string, error) {
			if _, known := custom.Meanings[text]; !known {
				return "", fmt.Errorf("%q is not one of %s", text, strings.Join(slices.Sorted(maps.Keys(custom.Meanings)), ", "))
			}
			return text, nil
		})
	}}, nil)
}
