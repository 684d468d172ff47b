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

// The parser would copy the text of a %TAG directive for each use.
var tagDirective = regexp.MustCompile(`(^|[\n\r\x{85}\x{2028}\x{2029}])%TAG`)

func (a *Arena) parseYAML(doc string, budget *Budget) (body *Node, err error) {
	if strings.Contains(doc, "%TAG") && tagDirective.MatchString(doc) {
		return nil, fieldpath.Errorf("a %%TAG directive is not supported; remove it")
	}
	source := &meteredSource{rest: strings.NewReader(doc)}
	source.decoder = yaml.NewDecoder(source)
	defer fieldpath.Recover(&err, reflect.TypeOf(source.decoder), "Decode")
	r := yamlReader{Arena: a, budget: budget, expanding: map[*yaml.Node]bool{}, meantAsJSON: jsonStart.MatchString(doc)}
	for body = (&Node{}); ; {
		var next yaml.Node
		switch err := source.decoder.Decode(&next); {
		case source.err != nil:
			return nil, source.err
		case errors.Is(err, io.EOF):
			return body, nil
		case err != nil:
			return nil, explain(err, doc)
		case len(next.Content) == 0 || next.Content[0].Tag == "!!null" && next.Content[0].Value == "":
			continue // This is what a stray --- leaves.
		case body.Line > 0:
			return nil, fieldpath.OnLine(next.Line, severalDocuments)
		}
		if body, err = r.node(next.Content[0], "", 0); err != nil {
			return nil, err
		}
	}
}

// meteredSource stops the parser by failing a read, once the parser has done more than
// a document within the limit calls for. The parser has no limit of its own, and 4 MiB
// of commas would take it 700 MB. Only its own counters tell such commas from those in
// a string, so this reads them by reflection. TestCostlyDocumentsAreRefusedEarly fails
// if a version of the parser renames one.
type meteredSource struct {
	rest    *strings.Reader
	decoder *yaml.Decoder
	err     error
}

func (s *meteredSource) Read(buffer []byte) (int, error) {
	const tokensPerValue, tokensPerComment, levelsPerToken = 2, 8, 8
	// The parser looks at each comment again for each level of indentation that ends.
	tokens := s.count("tokens_parsed") + s.count("comments")*(tokensPerComment+s.count("indents")/levelsPerToken)
	if tokens/tokensPerValue*bytesPerValue > maxExpansion {
		s.err = tooLarge(0)
		return 0, s.err
	}
	return s.rest.Read(buffer)
}

func (s *meteredSource) count(counter string) int {
	v := reflect.ValueOf(s.decoder)
	for _, name := range []string{"parser", "parser", counter} {
		if v = reflect.Indirect(v).FieldByName(name); !v.IsValid() {
			return 0
		}
	}
	if v.CanInt() {
		return int(v.Int())
	}
	return v.Len()
}

type yamlReader struct {
	*Arena
	budget      *Budget
	expanding   map[*yaml.Node]bool // the anchors that the reader is inside of
	meantAsJSON bool
}

func (r *yamlReader) node(y *yaml.Node, name string, depth int) (n *Node, err error) {
	if r.expanding[y.Alias] {
		return nil, fieldpath.OnLine(y.Line, "an alias stands inside its own anchor; break the cycle")
	}
	if y = cmp.Or(y.Alias, y); y.Anchor != "" {
		r.expanding[y] = true
		defer delete(r.expanding, y)
	}
	n = r.NewNode()
	n.Name, n.Line = name, int32(y.Line)
	switch {
	case y.Kind == yaml.ScalarNode:
		if err = r.checkPlain(y); err == nil {
			err = n.readScalar(y)
		}
	case depth >= MaxDepth:
		err = tooDeep(y.Line)
	case y.Kind == yaml.SequenceNode && y.Tag == "!!seq":
		n.Kind, n.Items = List, make([]*Node, len(y.Content))
		for i, content := range y.Content {
			if n.Items[i], err = r.node(content, "", depth+1); err != nil {
				return nil, n.In(err, "", i)
			}
		}
	case y.Kind == yaml.MappingNode && y.Tag == "!!map":
		n.Kind = Object
		err = r.mapping(n, y, depth)
	default:
		err = n.Errorf(unknownTag)
	}
	if err != nil {
		return nil, err
	}
	return n, r.budget.Spend(n, n.ownSize())
}

func (r *yamlReader) mapping(n *Node, y *yaml.Node, depth int) error {
	var inherited []*Node
	for pair := range slices.Chunk(y.Content, 2) {
		key := cmp.Or(pair[0].Alias, pair[0])
		if key.Kind != yaml.ScalarNode {
			return fieldpath.OnLine(key.Line, "a key is a list or a map; quote a value that starts with {{, or render the template first")
		}
		if err := r.checkPlain(key); err != nil {
			return err
		}
		item, err := r.node(pair[1], key.Value, depth+1)
		if err != nil {
			return n.In(err, key.Value, 0)
		}
		switch item.Line = int32(pair[0].Line); {
		case key.Tag != "!!merge":
			n.Items = append(n.Items, item)
		case inherited != nil:
			return item.Errorf("duplicate key; write one << with a list of aliases")
		case item.Kind == List:
			inherited = item.Items
		default:
			inherited = []*Node{item}
		}
	}
	if err := n.checkUnique(); err != nil {
		return err
	}
	// The map's own entries come before those after <<, and earlier maps before later ones.
	for _, source := range inherited {
		if err := source.Expect(AMap); err != nil {
			return n.In(err, "<<", 0)
		}
		// They count again, since nested << move the same entries at every level.
		if err := r.budget.Spend(source, bytesPerValue*len(source.Items)); err != nil {
			return err
		}
		for _, item := range source.Items {
			if n.Get(item.Name) == nil {
				n.Set(item.Name, item)
			}
		}
	}
	return nil
}

var (
	yesWords = strings.Fields("true True TRUE yes Yes YES y Y on On ON")
	noWords  = strings.Fields("false False FALSE no No NO n N off Off OFF")
)

// readScalar types a scalar as kubectl does, by YAML 1.1. Dates stay strings, and
// numbers stay text so that none loses digits.
func (n *Node) readScalar(y *yaml.Node) error {
	var value any = y.Value
	truth := slices.Contains(yesWords, y.Value)
	switch tag := y.ShortTag(); {
	case tag == "!!null":
		return nil
	case (y.Style == 0 || tag == "!!bool") && (truth || slices.Contains(noWords, y.Value)):
		value, n.Respelled = truth, !strings.EqualFold(y.Value, strconv.FormatBool(truth))
	case tag == "!!str", tag == "!!timestamp", tag == "!!merge":
	case tag != "!!int" && tag != "!!float":
		return n.Errorf(unknownTag)
	case y.Style == 0 && json.Valid([]byte(y.Value)):
		value = json.Number(y.Value)
		n.Respelled = strings.ContainsAny(y.Value, "eE") || strings.Contains(y.Value, ".") && strings.HasSuffix(y.Value, "0")
	default:
		// This reads 0644, 1_000 and .5.
		if y.Decode(&value) != nil {
			return n.Errorf("the value is not a number, as its tag says; remove the tag")
		}
		text, err := json.Marshal(value)
		if err != nil {
			return n.Errorf("JSON has no infinity or NaN; write a number, or quote the value")
		}
		value, n.Respelled = json.Number(text), true
	}
	n.Kind, n.Value = Leaf, reflect.ValueOf(value)
	return nil
}

var (
	// jsonStart matches a document that opens with a slash comment, or with a brace and a quoted key.
	jsonStart    = regexp.MustCompile(`^(?:\s|---|#.*\n)*(?:\{\s*(?:"|/[/*])|/[/*])`)
	commentStart = regexp.MustCompile(`(^|\s|^[-+.0-9]+|^true|^false|^null)/[/*]`)
)

// checkPlain refuses what was meant as syntax, and what YAML takes for part of a string.
func (r *yamlReader) checkPlain(y *yaml.Node) error {
	switch {
	case y.Style != 0:
	case strings.HasPrefix(strings.TrimPrefix(y.Value, "-"), "\u00a0"), strings.Contains(y.Value, ":\u00a0"):
		return fieldpath.OnLine(y.Line, noBreakSpace)
	case r.meantAsJSON && commentStart.MatchString(y.Value):
		return fieldpath.OnLine(y.Line, slashComment)
	}
	return nil
}

var (
	parserMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	// pasted matches what pasting brings along, and what the parser's messages do not name.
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
		return tooDeep(line)
	}
	// Only lines near the parser's count, since a script in a block may hold anything.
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
