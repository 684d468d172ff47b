package tree

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
)

const (
	severalDocuments = "there are several documents, or text follows the end of one; keep one, and check brackets and indentation"
	unknownTag       = "a YAML tag is not supported; remove it, or quote a value that starts with !"
	noBreakSpace     = "a no-break space stands where a plain one belongs; retype the spaces in this line"
	slashComment     = "comments start with #, not with a slash; remove the // or /* comment"
)

func (w *Walk) parseYAML(root *Node, doc string) {
	r := yamlReader{w, map[*yaml.Node]bool{}, jsonStart.MatchString(doc)}
	if w.Err = checkYAMLCost(doc); w.Err != nil {
		return
	}
	body, err := decodeYAML(doc)
	if w.Err = err; body != nil {
		root.Line = int32(body.Line)
		r.read(root, body, 0)
	}
}

// decodeYAML returns the only document in doc. It returns nil if there is none, and with an error.
func decodeYAML(doc string) (body *yaml.Node, err error) {
	decoder := yaml.NewDecoder(strings.NewReader(doc))
	defer fieldpath.Recover(&err, reflect.TypeOf(decoder), "Decode")
	for {
		var next yaml.Node
		switch err := decoder.Decode(&next); {
		case errors.Is(err, io.EOF):
			return body, nil
		case err != nil:
			return nil, explain(err, doc)
		case len(next.Content) == 0 || next.Content[0].Tag == "!!null" && next.Content[0].Value == "":
			// A stray --- leaves an empty document.
		case body != nil:
			return nil, fieldpath.OnLine(next.Line, severalDocuments)
		default:
			body = next.Content[0]
		}
	}
}

// yamlReader turns the parser's nodes into ours. It expands aliases and << keys.
type yamlReader struct {
	*Walk
	expanding   map[*yaml.Node]bool // the anchors that the reader is inside of
	meantAsJSON bool
}

// read fills n from y.
func (r *yamlReader) read(n *Node, y *yaml.Node, depth int) {
	if r.expanding[y.Alias] {
		r.Failf(n, "an alias stands inside its own anchor; break the cycle")
	}
	if y = cmp.Or(y.Alias, y); y.Anchor != "" {
		r.expanding[y] = true
		defer delete(r.expanding, y)
	}
	switch {
	case r.Err != nil:
	case y.Kind == yaml.ScalarNode:
		r.checkPlain(n, y)
		r.scalar(n, y)
	case depth >= maxDepth:
		r.Failf(n, tooDeep, maxDepth)
	case y.Kind == yaml.SequenceNode && y.Tag == "!!seq":
		n.Kind = List
		for i := 0; i < len(y.Content) && r.Err == nil; i++ {
			r.read(r.newItemOnLine(n, "", int32(y.Content[i].Line)), y.Content[i], depth+1)
		}
	case y.Kind == yaml.MappingNode && y.Tag == "!!map":
		r.mapping(n, y, depth)
	default:
		r.Failf(n, unknownTag)
	}
	r.Spend(n, n.ownSize())
}

func (r *yamlReader) mapping(n *Node, y *yaml.Node, depth int) {
	n.Kind = Object
	var merges *Node // the value of <<
	for pair := range slices.Chunk(y.Content, 2) {
		// An error in a key has the key's line and the map's path, since the key may hold a value.
		key, at := cmp.Or(pair[0].Alias, pair[0]), *n
		at.Line = int32(pair[0].Line)
		r.checkPlain(&at, key)
		switch {
		case r.Err != nil:
			return
		case key.Kind != yaml.ScalarNode:
			r.Failf(&at, "a key is a list or a map; quote a value that starts with {{, or render the template first")
		case key.Tag != "!!merge":
			r.read(r.newItemOnLine(n, key.Value, at.Line), pair[1], depth+1)
		case merges != nil:
			r.Failf(&at, "duplicate key; write one << with a list of aliases")
		default:
			merges = &Node{Parent: n, Name: key.Value, Line: at.Line}
			r.read(merges, pair[1], depth+1)
		}
	}
	if merges != nil {
		r.inherit(n, merges, merges.Kind == List)
	}
}

// inherit adds to n those entries of source that n lacks. So a map's own entries win
// over those after <<, and earlier maps in a list win over later ones.
func (r *yamlReader) inherit(n, source *Node, isList bool) {
	if !isList && !r.Expect(source, AMap) {
		return
	}
	// The entries count again, since nested << keys move the same entries at every level.
	r.Spend(source, bytesPerValue*len(source.Items))
	for _, item := range source.Items {
		if isList {
			r.inherit(n, item, false)
		} else if n.Get(item.Name) == nil {
			item.Parent = n
			n.add(item)
		}
	}
}

var (
	yesWords = strings.Fields("true True TRUE yes Yes YES y Y on On ON")
	noWords  = strings.Fields("false False FALSE no No NO n N off Off OFF")
)

// scalar gives a scalar the type that kubectl would, by YAML 1.1. Dates stay strings.
// Numbers are kept as text, so that none loses digits.
func (r *yamlReader) scalar(n *Node, y *yaml.Node) {
	var value any = y.Value
	truth := slices.Contains(yesWords, y.Value)
	switch tag := y.ShortTag(); {
	case tag == "!!null":
		return
	case (y.Style == 0 || tag == "!!bool") && (truth || slices.Contains(noWords, y.Value)):
		value, n.MaybeText = truth, !strings.EqualFold(y.Value, strconv.FormatBool(truth))
	case tag == "!!str", tag == "!!timestamp", tag == "!!merge":
	case tag != "!!int" && tag != "!!float":
		r.Failf(n, unknownTag)
	case y.Style == 0 && json.Valid([]byte(y.Value)):
		value = json.Number(y.Value)
		n.MaybeText = strings.ContainsAny(y.Value, "eE") || strings.Contains(y.Value, ".") && strings.HasSuffix(y.Value, "0")
	case y.Decode(&value) != nil: // This reads 0644, 1_000 and .5.
		r.Failf(n, "the value is not a number, as its tag says; remove the tag")
	default:
		text, err := json.Marshal(value)
		if err != nil {
			r.Failf(n, "JSON has no infinity or NaN; write a number, or quote the value")
		}
		value, n.MaybeText = json.Number(text), true
	}
	n.Kind, n.Value = Leaf, reflect.ValueOf(value)
}

var (
	// jsonStart matches a document that opens with a slash comment, or with a brace and a quoted key.
	jsonStart    = regexp.MustCompile(`^(?:\s|---|#.*\n)*(?:\{\s*(?:"|/[/*])|/[/*])`)
	commentStart = regexp.MustCompile(`(^|\s|^[-+.0-9]+|^true|^false|^null)/[/*]`)
)

// checkPlain refuses an unquoted scalar that holds text which its author meant as syntax.
func (r *yamlReader) checkPlain(n *Node, y *yaml.Node) {
	switch {
	case y.Style != 0:
	case strings.HasPrefix(strings.TrimPrefix(y.Value, "-"), "\u00a0"), strings.Contains(y.Value, ":\u00a0"):
		r.Failf(n, noBreakSpace)
	case r.meantAsJSON && commentStart.MatchString(y.Value):
		r.Failf(n, slashComment)
	}
}

var (
	parserMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	// pasted matches three causes that the parser's messages do not name: a Markdown fence,
	// a slash comment and a no-break space.
	pasted = regexp.MustCompile("(^```)|" + `((?:^|[ \t,{}\[\]"])(?://[ \t]|/\*[ \t*])|^[ \t]*/[/*]|(?:[}\]]|\w")/[/*][^"]*$)|((?:^[ -]*|:)\x{a0})`)
)

// explain names the cause of a syntax error. It relies on the parser's messages being
// fixed text, except for the one about anchors.
func explain(err error, doc string) error {
	parts := parserMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // Absent means 0.
	problem := parts[2]
	switch {
	case strings.HasPrefix(problem, "unknown anchor"):
		return fieldpath.OnLine(line, "an alias names no anchor; define the anchor first, or quote a value that starts with *")
	case strings.Contains(problem, "exceeded max depth"):
		return fieldpath.OnLine(line, tooDeep, maxDepth)
	}
	// Look only near the line that the parser names, since a script in a block string may hold anything.
	for number := 1; doc != "" && number <= line+2; number++ {
		var text string
		if text, doc, _ = strings.Cut(doc, "\n"); number < line-2 {
			continue
		}
		found := pasted.FindStringSubmatch(text[:min(len(text), 200)])
		for i, remedy := range []string{"the document is inside a Markdown fence; remove the ``` lines", slashComment, noBreakSpace} {
			if found != nil && found[i+1] != "" {
				return fieldpath.OnLine(number, "not valid JSON or YAML: %s", remedy)
			}
		}
	}
	if strings.Contains(problem, "<document start>") {
		return fieldpath.OnLine(line, severalDocuments)
	}
	return fieldpath.OnLine(line, "not valid JSON or YAML: %s; check the syntax from here on, indent with spaces, and quote values that start with a symbol", problem)
}
