#include "cli/rdma/html/heat_map.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/rdma/html/markup.h"
#include "cli/rdma/html/measures.h"

enum { MAP_HOSTS_MAX = 128, HIGHEST_SHOWN = 8 };
/* In pixels. */
enum { MAP_SIDE = 640, SQUARE_LEAST = 10, SQUARE_MOST = 40, FONT_MOST = 12, LABEL_GAP = 6 };
/* In percent. The least keeps one error apart from none. */
enum { SHADE_LEAST = 20, SHADE_FULL = 100 };

struct map_host {
	const struct rdma_host *host;
	bool is_named;		/* by a finding */
	struct rdma_path local; /* both directions of its connections to itself */
};

/* The paths on the map that are highest in a measure, the highest first. */
struct map_ranking {
	const struct rdma_path *paths[HIGHEST_SHOWN];
	unsigned count;
};

struct heat_map {
	FILE *out;
	const struct rdma_hosts *hosts;
	struct map_host shown[MAP_HOSTS_MAX];
	unsigned count;
	uint8_t places[RDMA_HOSTS_MAX]; /* each host's row and column, from 1; 0 if it is not shown
					 */
	struct map_ranking highest[MEASURES];
	unsigned square;
};

static uint8_t *place_of(struct heat_map *map, const struct rdma_host *host)
{
	return &map->places[host - map->hosts->hosts];
}

static void add_host(struct heat_map *map, const struct rdma_host *host, bool is_named)
{
	if (!host || *place_of(map, host) || map->count == MAP_HOSTS_MAX)
		return;
	map->shown[map->count++] = (struct map_host){ .host = host, .is_named = is_named };
	*place_of(map, host) = (uint8_t)map->count;
}

static int compare_addresses(const void *one, const void *other)
{
	const struct map_host *hosts[] = { one, other };
	char keys[2][ADDRESS_KEY_MAX];

	return strcmp(html_address_key(hosts[0]->host->address, keys[0]),
		      html_address_key(hosts[1]->host->address, keys[1]));
}

/* Where not all fit: the hosts of the findings, then their peers, then the worst of the rest. */
static void choose_hosts(struct heat_map *map, const struct rdma_diagnosis *diagnosis)
{
	const struct rdma_hosts *hosts = map->hosts;

	for (unsigned i = 0; i < diagnosis->finding_count; i++)
		add_host(map, diagnosis->findings[i].host, true);
	for (unsigned i = 0; i < diagnosis->finding_count; i++)
		add_host(map, diagnosis->findings[i].peer, false);
	for (uint32_t i = 0; i < hosts->path_count; i++) {
		unsigned place = map->places[hosts->paths[i].from];

		if (place && map->shown[place - 1].is_named)
			add_host(map, &hosts->hosts[hosts->paths[i].to], false);
	}
	for (uint32_t i = 0; i < hosts->host_count; i++)
		add_host(map, &hosts->hosts[i], false);
	qsort(map->shown, map->count, sizeof(*map->shown), compare_addresses);
	for (unsigned i = 0; i < map->count; i++)
		*place_of(map, map->shown[i].host) = (uint8_t)(i + 1);
}

/* A host's path to itself and the way back fall on one square. */
static void sum_local_paths(struct heat_map *map)
{
	for (uint32_t i = 0; i < map->hosts->path_count; i += 2) {
		const struct rdma_path *path = &map->hosts->paths[i];
		unsigned place = map->places[path->from];

		if (!place || path->from != path->to)
			continue;
		map->shown[place - 1].local = *path;
		rdma_traffic_add(&map->shown[place - 1].local.traffic, &path[1].traffic);
	}
}

/* NULL if the path has no square of its own. */
static const struct rdma_path *shown_path(const struct heat_map *map, uint32_t index)
{
	const struct rdma_path *path = &map->hosts->paths[index];
	const struct rdma_traffic *traffic;

	if (!map->places[path->from] || !map->places[path->to] ||
	    (path->from == path->to && index % 2))
		return NULL;
	if (path->from == path->to)
		path = &map->shown[map->places[path->from] - 1].local;
	traffic = &path->traffic;
	/* A filter may have kept only the answers. */
	return traffic->packets || traffic->naks || traffic->rnr_naks || traffic->cnps ? path
										       : NULL;
}

static void rank_path(struct map_ranking *ranking, const struct rdma_path *path,
		      enum measure measure)
{
	double value = html_measure_of(&path->traffic, measure);
	unsigned at = ranking->count;

	if (!(value > 0))
		return;
	for (; at && html_measure_of(&ranking->paths[at - 1]->traffic, measure) < value; at--)
		if (at < HIGHEST_SHOWN)
			ranking->paths[at] = ranking->paths[at - 1];
	if (at < HIGHEST_SHOWN)
		ranking->paths[at] = path;
	ranking->count = MIN(ranking->count + 1, HIGHEST_SHOWN);
}

static double peak_of(const struct heat_map *map, enum measure measure)
{
	const struct map_ranking *ranking = &map->highest[measure];

	return ranking->count ? html_measure_of(&ranking->paths[0]->traffic, measure) : 0;
}

/* The one that shows the gravest finding that any can show. */
static enum measure first_measure(const struct heat_map *map,
				  const struct rdma_diagnosis *diagnosis)
{
	static const enum measure showing[FINDING_KINDS] = {
		[FINDING_DEAD_PEER] = MEASURE_RESENT,	 [FINDING_FAILED] = MEASURE_NAKS,
		[FINDING_LOST_BETWEEN] = MEASURE_RESENT, [FINDING_LOSSY_PATH] = MEASURE_RESENT,
		[FINDING_SLOW_HOST] = MEASURE_ACK,	 [FINDING_SLOW_PATH] = MEASURE_ACK,
		[FINDING_CONGESTED] = MEASURE_CNPS,
	};

	for (unsigned i = 0; i < diagnosis->finding_count; i++) {
		const struct rdma_finding *finding = &diagnosis->findings[i];
		enum measure measure = showing[finding->kind];

		if (measure == MEASURE_ACK && rdma_finding_figure(finding, "rnr_naks") > 0)
			measure = MEASURE_RNR;
		if (measure != MEASURE_BYTES && map->highest[measure].count)
			return measure;
	}
	return MEASURE_BYTES;
}

static void write_choices(const struct heat_map *map, enum measure first)
{
	for (enum measure measure = 0; measure < MEASURES; measure++) {
		const struct measure_words *words = &html_measures[measure];
		bool is_empty = measure != first && !map->highest[measure].count;

		fprintf(map->out,
			"<input type=\"radio\" name=\"measure\" id=\"by-%s\"%s>"
			"<label for=\"by-%s\" title=\"%s%s\">%s</label>\n",
			words->name,
			measure == first ? " checked"
			: is_empty	 ? " disabled"
					 : "",
			words->name, words->meaning, is_empty ? ": none" : "", words->label);
		fprintf(map->out,
			"<style>#by-%s:checked ~ .plot .mark { --shade: var(--%s, 0) }\n"
			"#by-%s:checked ~ .plot .of-%s { display: block }</style>\n",
			words->name, words->name, words->name, words->name);
	}
}

static void write_ends(const struct heat_map *map, const struct rdma_path *path,
		       const char *between)
{
	html_between(map->out, "", map->hosts->hosts[path->from].address, between);
	html_text(map->out, map->hosts->hosts[path->to].address);
}

static void write_shades(const struct heat_map *map, const struct rdma_traffic *traffic)
{
	for (enum measure measure = 0; measure < MEASURES; measure++) {
		double value = html_measure_of(traffic, measure);
		double least = html_measures[measure].unit == IN_ERRORS ? SHADE_LEAST : 0;

		if (value > 0)
			fprintf(map->out, "--%s:%.0f;", html_measures[measure].name,
				MAX(least, SHADE_FULL * value / peak_of(map, measure)));
	}
}

static void write_square(const struct heat_map *map, const struct rdma_path *path)
{
	unsigned x = (map->places[path->to] - 1U) * map->square + 1;
	unsigned y = (map->places[path->from] - 1U) * map->square + 1, side = map->square - 1;
	FILE *out = map->out;
	char text[CELL_MAX];

	fprintf(out, "<path class=\"under\" d=\"M%u %uh%uv%uH%uz\"/>", x, y, side, side, x);
	fprintf(out, "<rect class=\"mark\" x=\"%u\" y=\"%u\" width=\"%u\" height=\"%u\" style=\"",
		x, y, side, side);
	write_shades(map, &path->traffic);
	fputs("\" data-hosts=\"", out);
	write_ends(map, path, " ");
	fputs("\"><title>", out);
	write_ends(map, path, " to ");
	fprintf(out, ": %s",
		html_word_figure(html_measure_of(&path->traffic, MEASURE_BYTES), IN_BYTES, text));
	for (enum measure measure = MEASURE_BYTES + 1; measure < MEASURES; measure++) {
		double value = html_measure_of(&path->traffic, measure);

		if (value > 0)
			fprintf(out, " &#183; %s %s", html_measures[measure].label,
				html_word_figure(value, html_measures[measure].unit, text));
	}
	fprintf(out, "%s</title></rect>\n", path->traffic.unanswered ? " &#183; unanswered" : "");
	if (path->traffic.unanswered)
		fprintf(out, "<path class=\"cross\" d=\"M%u %ul%u %um0 -%ul-%u %u\"/>\n", x + 1,
			y + 1, side - 2, side - 2, side - 2, side - 2, side - 2);
}

static void write_labels(const struct heat_map *map)
{
	for (unsigned i = 0; i < 2 * map->count; i++) {
		const struct map_host *shown = &map->shown[i % map->count];
		unsigned middle = i % map->count * map->square + map->square / 2;
		const char *named = shown->is_named ? " named" : "";

		if (i < map->count)
			fprintf(map->out, "<text class=\"row%s\" x=\"-%d\" y=\"%u\"", named,
				LABEL_GAP, middle);
		else
			fprintf(map->out,
				"<text class=\"column%s\" transform=\"rotate(-90)\" x=\"%d\" "
				"y=\"%u\"",
				named, LABEL_GAP, middle);
		html_between(map->out, " data-hosts=\"", shown->host->address, "\">");
		html_between(map->out, "", shown->host->address, "</text>\n");
	}
}

/* Bands lead the eye along the row and the column of each host that a finding names. */
static void write_bands(const struct heat_map *map)
{
	unsigned side = map->count * map->square;

	fputs("<path class=\"band\" d=\"", map->out);
	for (unsigned i = 0; i < map->count; i++)
		if (map->shown[i].is_named)
			fprintf(map->out, "M0 %uh%uv%uH0zM%u 0h%uv%uh-%uz", i * map->square, side,
				map->square, i * map->square, map->square, side, map->square);
	fputs("\"/>\n", map->out);
}

static void write_drawing(const struct heat_map *map)
{
	unsigned side = map->count * map->square, font = MIN(map->square - 1, FONT_MOST);
	size_t longest = 0, margin;

	for (unsigned i = 0; i < map->count; i++)
		longest = MAX(longest, strlen(map->shown[i].host->address));
	margin = longest * font * 2 / 3 + LABEL_GAP; /* no digit of a usual font is wider */
	fprintf(map->out,
		"<div class=\"scroll\"><svg width=\"%zu\" height=\"%zu\" viewBox=\"-%zu -%zu %zu "
		"%zu\" "
		"font-size=\"%u\" role=\"img\" aria-label=\"Heat map of the paths between "
		"hosts\">\n"
		"<path class=\"ground\" d=\"M0 0h%uv%uH0z\"/><path class=\"rule\" d=\"",
		margin + side + 2, margin + side + 2, margin, margin, margin + side + 2,
		margin + side + 2, font, side, side);
	for (unsigned at = 0; at <= side; at += map->square)
		fprintf(map->out, "M0 %u.5h%uM%u.5 0v%u", at, side, at, side);
	fputs("\"/>\n", map->out);
	if (map->square < SQUARE_MOST) /* on a small map they would pass for heat */
		write_bands(map);
	write_labels(map);
	for (uint32_t i = 0; i < map->hosts->path_count; i++) {
		const struct rdma_path *path = shown_path(map, i);

		if (path)
			write_square(map, path);
	}
	fputs("</svg></div>\n", map->out);
}

static void write_legend(const struct heat_map *map, enum measure measure)
{
	const struct measure_words *words = &html_measures[measure];
	const struct map_ranking *ranking = &map->highest[measure];
	char text[CELL_MAX];

	fprintf(map->out,
		"<div class=\"legend of-%s\"><h3>%s</h3><div class=\"ramp\"></div>"
		"<div class=\"ends\"><span>0</span><span>%s</span></div>\n"
		"<table><thead><tr><th class=\"name\">Highest paths</th><th>%s</th></tr></thead>\n",
		words->name, words->meaning,
		html_word_figure(peak_of(map, measure), words->unit, text), words->label);
	for (unsigned i = 0; i < ranking->count; i++) {
		const struct rdma_path *path = ranking->paths[i];

		fputs("<tbody><tr><td class=\"name\"><a href=\"#connections\" data-hosts=\"",
		      map->out);
		write_ends(map, path, " ");
		fputs("\">", map->out);
		write_ends(map, path, " to ");
		fprintf(map->out, "</a></td><td>%s</td></tr></tbody>\n",
			html_word_figure(html_measure_of(&path->traffic, measure), words->unit,
					 text));
	}
	fputs("</table></div>\n", map->out);
}

void html_write_heat_map(FILE *out, const struct rdma_diagnosis *diagnosis)
{
	const struct rdma_hosts *hosts = &diagnosis->hosts;
	struct heat_map map = { .out = out, .hosts = hosts };
	bool any_unanswered = false;
	char text[CELL_MAX];

	choose_hosts(&map, diagnosis);
	sum_local_paths(&map);
	map.square = MAX(SQUARE_LEAST, MIN(MAP_SIDE / MAX(map.count, 1), SQUARE_MOST));
	for (uint32_t i = 0; i < hosts->path_count; i++) {
		const struct rdma_path *path = shown_path(&map, i);

		if (!path)
			continue;
		any_unanswered |= path->traffic.unanswered != 0;
		for (enum measure measure = 0; measure < MEASURES; measure++)
			rank_path(&map.highest[measure], path, measure);
	}
	fputs("<section id=\"map\">\n<h2>Host by host</h2>\n<p class=\"aside\">Rows send and "
	      "columns "
	      "receive, so a bad sender is a row and a bad receiver is a column.",
	      out);
	if (any_unanswered)
		fputs(" A cross marks a path with no answer.", out);
	if (map.count < hosts->host_count)
		fprintf(out, " These are the %u hosts nearest to the trouble, of %s.", map.count,
			html_count(hosts->host_count, text));
	fputs("</p>\n", out);
	write_choices(&map, first_measure(&map, diagnosis));
	fputs("<div class=\"plot\">\n", out);
	write_drawing(&map);
	for (enum measure measure = 0; measure < MEASURES; measure++)
		if (map.highest[measure].count)
			write_legend(&map, measure);
	fputs("</div>\n</section>\n", out);
}
