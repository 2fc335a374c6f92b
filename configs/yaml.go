package configs

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxYAMLValues keeps aliases of aliases from multiplying without end.
const maxYAMLValues = 100_000

var yamlError = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

type yamlReader struct {
	*mistakes
	values int
}

func readYAML(source []byte, m *mistakes) *node {
	var document, next yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(source))
	err := decoder.Decode(&document)
	if err == nil {
		if err = decoder.Decode(&next); err == nil && next.Content[0].Tag != "!!null" {
			m.add(next.Line, "a second document starts here: remove the ---")
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		line := 1
		if match := yamlError.FindStringSubmatch(err.Error()); match != nil && match[1] != "" {
			line, _ = strconv.Atoi(match[1]) // the pattern has checked it
		}
		m.add(line, "%s: indent with spaces, and put quotes around a value that has : # or { in it", yamlError.ReplaceAllString(err.Error(), ""))
		return nil
	}
	if document.Content == nil {
		return &node{}
	}
	root := (&yamlReader{mistakes: m}).value(document.Content[0], 0)
	if root.kind == scalar || root.kind == list {
		m.add(root.line, "YAML is written key: value; if this is HCL, end the file's name in .hcl")
		return nil
	}
	root.fields = slices.DeleteFunc(root.fields, func(f field) bool { return strings.HasPrefix(f.key, "x-") }) // a home for anchors
	return root
}

func (r *yamlReader) value(from *yaml.Node, depth int) *node {
	result := &node{line: from.Line}
	if r.values++; r.values > maxYAMLValues || depth > maxNesting {
		if len(r.list) == 0 {
			r.add(from.Line, "with its aliases filled in, a file may have %d values, nested %d deep", maxYAMLValues, maxNesting)
		}
		return result
	}
	switch from.Kind {
	case yaml.AliasNode:
		return r.value(from.Alias, depth+1)
	case yaml.SequenceNode:
		result.kind = list
		for _, item := range from.Content {
			result.items = append(result.items, r.value(item, depth+1))
		}
	case yaml.MappingNode:
		result.kind, result.fields = table, r.fields(from.Content, depth+1)
	default:
		if from.Tag != "!!null" {
			result.kind, result.text = scalar, from.Value
		}
	}
	return result
}

// fields reads keys and values in turn. What << merges in gives way to the mapping's own keys.
func (r *yamlReader) fields(content []*yaml.Node, depth int) (own []field) {
	var merged []field
	for pair := range slices.Chunk(content, 2) {
		key, value := pair[0], r.value(pair[1], depth)
		if key.Tag != "!!merge" {
			own = append(own, field{key.Value, key.Line, value})
			continue
		}
		for _, source := range append(value.items, value) {
			merged = append(merged, source.fields...)
		}
	}
	for _, f := range merged {
		if !slices.ContainsFunc(own, func(other field) bool { return other.key == f.key }) {
			own = append(own, f)
		}
	}
	return own
}
