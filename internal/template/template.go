// Package template turns a command with placeholders such as {i} and {alpha} into templates that a
// pilot fills in, so that a value always arrives as one piece of data.
package template

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"mvdan.cc/sh/v3/shell"

	"scaler/queue/sweep"
)

// Scope is the names that placeholders can use.
type Scope struct {
	Fields []string
	// AnyCase is for names from a file, whose letter case is not the user's choice.
	AnyCase bool
	// Line says that {} stands for the first field.
	Line bool
}

// braces also matches a doubled pair, which is how a name in braces is written literally.
var braces = regexp.MustCompile(`\{\{[^{}\n]*\}\}|\{[^{}\n]*\}`)

// placeholder is a stretch of text to replace: by a field's value or, if escaped, by one pair of braces less.
type placeholder struct {
	start, end int
	field      int
	escaped    bool
}

// Names returns whatever stands in braces in the texts and might be the name of a field.
func Names(texts ...string) (names []string) {
	for _, text := range texts {
		for _, match := range braces.FindAllString(text, -1) {
			if name := strings.Trim(match, "{}"); name != "i" {
				names = append(names, name)
			}
		}
	}
	return names
}

func (s Scope) lookUp(name string) (field int, found bool) {
	if name == "" {
		return 0, s.Line
	}
	if field = slices.Index(s.Fields, name); field >= 0 {
		return field, true
	}
	if name == "i" {
		return sweep.IndexField, true
	}
	field = slices.IndexFunc(s.Fields, func(f string) bool { return strings.EqualFold(f, name) })
	return field, field >= 0 && s.AnyCase
}

var nameLike = regexp.MustCompile(`^[\pL\pN_ .-]+$`)

// nearMiss returns the real name that name is probably a typo of.
func (s Scope) nearMiss(name string) (string, bool) {
	if !nameLike.MatchString(name) {
		return "", false
	}
	typed := strings.ToLower(strings.TrimSpace(name))
	letters := func(text string) []rune { return slices.Sorted(slices.Values([]rune(text))) }
	for _, field := range append(slices.Clone(s.Fields), "i") {
		meant := strings.ToLower(field)
		distance, length := levenshtein.ComputeDistance(typed, meant), utf8.RuneCountInString(meant)
		swapped := distance == 2 && slices.Equal(letters(typed), letters(meant))
		if distance == 0 || (length >= 3 && (distance == 1 || swapped)) || (length >= 6 && distance == 2) {
			return field, true
		}
	}
	return "", false
}

func (s Scope) find(text string) (found []placeholder, err error) {
	for _, at := range braces.FindAllStringIndex(text, -1) {
		if at[0] > 0 && text[at[0]-1] == '$' {
			continue // a shell's own ${NAME}
		}
		match := text[at[0]:at[1]]
		name := strings.Trim(match, "{}")
		field, known := s.lookUp(name)
		meant, near := s.nearMiss(name)
		switch escaped := strings.HasPrefix(match, "{{"); {
		case known || (near && escaped):
			found = append(found, placeholder{start: at[0], end: at[1], field: field, escaped: escaped})
		case near:
			return nil, fmt.Errorf("%s is not a parameter: did you mean {%s}? To pass it as it is, write {%[1]s}", match, meant)
		}
	}
	return found, nil
}

// rewrite replaces each placeholder in text by the parts that fill returns for it.
func rewrite(text string, found []placeholder, fill func(placeholder) sweep.Template) sweep.Template {
	var parts sweep.Template
	done := 0
	for _, p := range found {
		parts = append(parts, sweep.Part{Text: text[done:p.start]})
		if done = p.end; p.escaped {
			parts = append(parts, sweep.Part{Text: text[p.start+1 : p.end-1]})
		} else {
			parts = append(parts, fill(p)...)
		}
	}
	return append(parts, sweep.Part{Text: text[done:]})
}

// Text compiles a string that no shell will read.
func (s Scope) Text(text string) (sweep.Template, error) {
	found, err := s.find(text)
	return rewrite(text, found, func(p placeholder) sweep.Template { return sweep.Template{{Form: sweep.Plain, Field: p.field}} }), err
}

// Command compiles a command line. A script that it passes to a shell is compiled as such.
func (s Scope) Command(argv []string) ([]sweep.Template, error) {
	dialect, script := findScript(argv)
	args := make([]sweep.Template, len(argv))
	for i, arg := range argv {
		var err error
		if i == script {
			args[i], err = s.script(dialect, arg)
		} else {
			args[i], err = s.Text(arg)
		}
		if err != nil {
			return nil, err
		}
	}
	if s.Line && script < 0 && !slices.ContainsFunc(args, func(arg sweep.Template) bool { return arg.Uses(0) }) {
		args = append(args, sweep.Template{{Form: sweep.Plain}}) // as xargs would
	}
	return args, nil
}

// Wrapper compiles a command that runs another, written as for a shell. It is split into words here.
func (s Scope) Wrapper(text string) ([]sweep.Template, error) {
	words, err := shell.Fields(text, nil)
	if err != nil {
		return nil, fmt.Errorf("give one command, without pipes or ; (for more, write a script that ends in: exec \"$@\"): %w", err)
	}
	s.Line = false
	return s.Command(words)
}

var notInVariable = regexp.MustCompile(`[^A-Za-z0-9_]`)

// Variables names the environment variable of each field. Names are in upper case, unless that
// would make two of them the same, as with T and t.
func (s Scope) Variables() []string {
	plain, uses := make([]string, len(s.Fields)), map[string]int{}
	for i, field := range s.Fields {
		plain[i] = "SCALER_PARAM_" + notInVariable.ReplaceAllString(field, "_")
		uses[strings.ToUpper(plain[i])]++
	}
	variables, taken := make([]string, len(plain)), map[string]bool{}
	for i, name := range plain {
		if uses[strings.ToUpper(name)] == 1 {
			name = strings.ToUpper(name)
		}
		for taken[name] {
			name += "_"
		}
		variables[i], taken[name] = name, true
	}
	return variables
}
