package configs

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"scaler/internal/spell"
	"scaler/internal/units"
)

// parseScheduler returns nothing for auto.
func parseScheduler(text string) (string, error) {
	name, choices := strings.ToLower(text), strings.Split(schedulerChoices, "|")
	if name == Auto {
		return "", nil
	} else if slices.Contains(choices, name) {
		return name, nil
	} else if meant, near := spell.Closest(name, choices); near {
		return "", fmt.Errorf("there is no scheduler %q: did you mean %s?", text, meant)
	}
	return "", fmt.Errorf("%q is not supported: use one of %s", text, strings.Join(choices, ", "))
}

func parseCount(text string, least, most int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%q is not a whole number from %d to %d", text, least, most)
	}
	return n, nil
}

func parsePositive(text string) (float64, error) {
	n, err := strconv.ParseFloat(text, 64)
	if inRange := n > 0 && n <= 1e12; err != nil || !inRange {
		return 0, fmt.Errorf("%q is not a number above 0", text)
	}
	return n, nil
}

func parseAtLeast(text string, least time.Duration) (time.Duration, error) {
	d, err := units.ParseDuration(text)
	if err == nil && d < least {
		err = fmt.Errorf("%q is too short: give at least %s", text, least)
	}
	return d, err
}

var word = regexp.MustCompile(`^[[:graph:]]*$`)

func checkWord(text string) error {
	if !word.MatchString(text) {
		return errors.New(strconv.Quote(text) + " has a space or an unusual character in it")
	}
	return nil
}

func parseTruth(text string) (bool, error) {
	value, err := strconv.ParseBool(strings.NewReplacer("yes", "true", "no", "false").Replace(strings.ToLower(text)))
	if err != nil {
		return false, fmt.Errorf("%q is neither true nor false", text)
	}
	return value, nil
}
