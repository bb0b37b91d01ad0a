<?xml version="1.0" encoding="UTF-8"?>
{% macro render_party() %}{% if dataset.creator %}<organizationName>{{ dataset.creator }}</organizationName>{% else %}<positionName>Not stated</positionName>{% endif %}{% endmacro %}
<eml:eml xmlns:eml="eml://ecoinformatics.org/eml-2.1.1" packageId="{{ package_id }}" system="planktosift" scope="system" xml:lang="en">
  <dataset>
    <title>{{ dataset.title or "Plankton counted in images" }}</title>
    <creator>{{ render_party() }}</creator>
    <pubDate>{{ today }}</pubDate>
    <language>en</language>
    <abstract>
      <para>Estimated counts of imaged plankton in {{ event_count }} samples, with 95% intervals. A taxon that could not be shown to be in a sample is recorded as absent.</para>
    </abstract>
    <coverage>
      <geographicCoverage>
        <geographicDescription>The box round all samples</geographicDescription>
        <boundingCoordinates>
          <westBoundingCoordinate>{{ coverage | map(attribute="decimalLongitude") | min }}</westBoundingCoordinate>
          <eastBoundingCoordinate>{{ coverage | map(attribute="decimalLongitude") | max }}</eastBoundingCoordinate>
          <northBoundingCoordinate>{{ coverage | map(attribute="decimalLatitude") | max }}</northBoundingCoordinate>
          <southBoundingCoordinate>{{ coverage | map(attribute="decimalLatitude") | min }}</southBoundingCoordinate>
        </boundingCoordinates>
      </geographicCoverage>
      <temporalCoverage>
        <rangeOfDates>
          <beginDate><calendarDate>{{ (coverage | map(attribute="eventDate") | min)[:10] }}</calendarDate></beginDate>
          <endDate><calendarDate>{{ (coverage | map(attribute="eventDate") | max)[:10] }}</calendarDate></endDate>
        </rangeOfDates>
      </temporalCoverage>
    </coverage>
    <contact>{{ render_party() }}</contact>
    <methods>
      <methodStep><description><para>{{ method }}</para></description></methodStep>
    </methods>
  </dataset>
</eml:eml>
