package document

import (
	"cmp"
	"math"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const unknownTag = "a YAML tag is not supported; remove it, or quote a value that starts with !"

// readScalar types a scalar as YAML 1.1 does, which is what kubectl reads. Dates
// stay strings, and numbers stay text so that none loses digits.
func (n *Node) readScalar(y *yaml.Node) error {
	n.Kind, n.Text = String, y.Value
	if y.Style&yaml.TaggedStyle == 0 {
		if y.Style == 0 {
			return n.readPlain()
		}
		return nil
	}
	want, known := taggedKinds[y.Tag]
	if !known {
		return n.Errorf(unknownTag)
	}
	if want == String {
		return nil
	}
	if err := n.readPlain(); err != nil || n.Kind == want {
		return err
	}
	return n.Errorf("the value is not %s, as its tag says; remove the tag", want)
}

var taggedKinds = map[string]Kind{
	"!!str": String, "!!timestamp": String, "!!null": Null, "!!bool": Bool, "!!int": Number, "!!float": Number,
}

func (n *Node) readPlain() error {
	written := n.Text
	if hasNoBreakSpace(written) {
		return n.Errorf(noBreakSpace)
	}
	switch written {
	case "", "~", "null", "Null", "NULL":
		n.Kind = Null
	case "true", "True", "TRUE", "yes", "Yes", "YES", "y", "Y", "on", "On", "ON":
		n.Kind, n.Text = Bool, "true"
		n.Respelled = !strings.EqualFold(written, n.Text)
	case "false", "False", "FALSE", "no", "No", "NO", "n", "N", "off", "Off", "OFF":
		n.Kind, n.Text = Bool, "false"
		n.Respelled = !strings.EqualFold(written, n.Text)
	case ".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF", "-.inf", "-.Inf", "-.INF", ".nan", ".NaN", ".NAN":
		return n.Errorf("JSON has no infinity or NaN; write a number, or quote the value")
	default:
		if text, ok := asJSONNumber(written); ok {
			n.Kind, n.Text = Number, text
			n.Respelled = text != written || strings.ContainsAny(text, "eE") || strings.Contains(text, ".") && strings.HasSuffix(text, "0")
		}
	}
	return nil
}

// hasNoBreakSpace spots one that was meant as syntax. YAML takes it for a letter,
// which would make "a: b" one string, and indentation part of a key.
func hasNoBreakSpace(plain string) bool {
	return strings.HasPrefix(strings.TrimPrefix(plain, "-"), "\u00a0") || strings.Contains(plain, ":\u00a0")
}

var decimal = regexp.MustCompile(`^([-+]?)([0-9]*)(?:\.([0-9]*))?([eE][-+]?[0-9]+)?$`)

func asJSONNumber(text string) (string, bool) {
	if !strings.Contains("+-.0123456789", text[:1]) {
		return "", false
	}
	text = strings.ReplaceAll(text, "_", "")
	// Base 0 reads 0x1F, and 0644 as octal, which file modes rely on.
	if i, err := strconv.ParseInt(text, 0, 64); err == nil {
		return strconv.FormatInt(i, 10), true
	}
	if u, err := strconv.ParseUint(text, 0, 64); err == nil {
		return strconv.FormatUint(u, 10), true
	}
	parts := decimal.FindStringSubmatch(text)
	if parts == nil || parts[2]+parts[3] == "" {
		return "", false
	}
	// Out of range, like the commit hash 12e45678, it is a string to kubectl too.
	if f, _ := strconv.ParseFloat(text, 64); math.IsInf(f, 0) && parts[4] != "" {
		return "", false
	}
	number := strings.TrimPrefix(parts[1], "+") + cmp.Or(strings.TrimLeft(parts[2], "0"), "0")
	if parts[3] != "" {
		number += "." + parts[3]
	}
	return number + parts[4], true
}

// Integer returns a Number's digits if it is a whole number of at most 20 digits,
// however it is written: 1000, 1000.0 or 1e3.
func (n *Node) Integer() (digits string, ok bool) {
	if !strings.ContainsAny(n.Text, ".eE") {
		return n.Text, true
	}
	parts := decimal.FindStringSubmatch(n.Text)
	exponent := int64(0)
	if parts[4] != "" {
		var err error
		if exponent, err = strconv.ParseInt(parts[4][1:], 10, 32); err != nil {
			return "", false
		}
	}
	all := strings.TrimLeft(parts[2]+parts[3], "0")
	significant := strings.TrimRight(all, "0")
	zeros := exponent - int64(len(parts[3])) + int64(len(all)-len(significant))
	switch {
	case significant == "":
		return "0", true
	case zeros < 0 || zeros+int64(len(significant)) > 20:
		return "", false
	}
	return parts[1] + significant + strings.Repeat("0", int(zeros)), true
}
