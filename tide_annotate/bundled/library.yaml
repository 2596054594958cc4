# The classes that have drawings in drawings/, with their parts (model-labelled).
# A dataset's class is known by its name, its phrase or a synonym, in the singular or the plural.
airplane: {concepts: [wings, tail fin, nose, fuselage], synonyms: [aeroplane, plane, aircraft, airliner]}
alarm_clock: {concepts: [clock face, bells, feet]}
ambulance: {concepts: [roof lights, wheels, windshield, cross emblem]}
apple: {concepts: [stem, leaf, skin], phrase: red apple}
backpack: {concepts: [shoulder straps, front pocket, top handle], synonyms: [rucksack, knapsack]}
banana: {concepts: [stem, peel, tip]}
bathtub: {concepts: [basin, rim, faucet, feet], synonyms: [bath]}
batteries: {concepts: [terminal, label], phrase: cylindrical battery, synonyms: [battery]}
bear: {concepts: [snout, ears, paws, torso]}
bed: {concepts: [headboard, pillows, mattress, legs]}
bee: {concepts: [wings, striped abdomen, head, antennae], phrase: honey bee, synonyms: [honeybee]}
bicycle: {concepts: [wheels, handlebars, saddle, frame], synonyms: [bike]}
bird: {concepts: [beak, head, wings, tail]}
book: {concepts: [cover, spine, pages]}
bottle: {concepts: [cap, neck, body]}
bridge: {concepts: [deck, towers, arches, cables]}
bucket: {concepts: [handle, rim, body], synonyms: [pail]}
bus: {concepts: [wheels, side windows, windshield, door]}
butterfly: {concepts: [wings, antennae, body]}
cake: {concepts: [top, side, decorations]}
calculator: {concepts: [display, buttons], synonyms: [pocket calculator]}
calendar: {concepts: [date grid, month heading, spiral binding], phrase: wall calendar}
camera: {concepts: [lens, shutter button, body]}
candles: {concepts: [flame, wick, wax body], phrase: candle}
car: {concepts: [wheels, windows, headlights, doors], synonyms: [automobile]}
cat: {concepts: [muzzle, eyes, ears, tail]}
chair: {concepts: [seat, legs, backrest]}
clipboards: {concepts: [metal clip, board], phrase: clipboard}
clock: {concepts: [hands, numerals, rim], phrase: wall clock}
computer: {concepts: [monitor, keyboard, tower case], phrase: desktop computer, synonyms: [desktop]}
couch: {concepts: [seat cushions, armrests, backrest], synonyms: [sofa, settee]}
cow: {concepts: [muzzle, ears, horns, legs], synonyms: [cattle]}
curtains: {concepts: [rod, fabric], phrase: pair of curtains, synonyms: [drapes]}
desk_lamp: {concepts: [shade, arm, base]}
dog: {concepts: [snout, ears, legs, tail]}
dolphin: {concepts: [snout, dorsal fin, tail, flippers]}
donut: {concepts: [hole, icing, dough], synonyms: [doughnut]}
drill: {concepts: [bit, chuck, handle, motor housing], phrase: power drill}
drums: {concepts: [drumheads, shells, cymbals], phrase: drum kit, synonyms: [drum set]}
duck: {concepts: [bill, head, wings, feet]}
elephant: {concepts: [trunk, ears, tusks, legs]}
eraser: {concepts: [rubber tip, paper sleeve], phrase: rubber eraser, synonyms: [rubber]}
exit_sign: {concepts: [letters, arrow, frame]}
fan: {concepts: [blades, hub, stand], phrase: electric fan}
fence: {concepts: [posts, rails, pickets]}
file_cabinet: {concepts: [drawers, handles, side panel], phrase: filing cabinet}
flipflops: {concepts: [straps, soles], phrase: pair of flip-flops}
flowers: {concepts: [petals, stem, leaves], phrase: flower}
folder: {concepts: [tab, cover, spine], phrase: file folder}
fork: {concepts: [tines, neck, handle]}
giraffe: {concepts: [head, neck, legs, torso]}
glasses: {concepts: [lenses, nose bridge, temple arms], phrase: pair of eyeglasses, synonyms: [eyeglasses, spectacles]}
guitar: {concepts: [body, neck, headstock]}
hammer: {concepts: [claw, head, handle]}
helmet: {concepts: [shell, visor, chin strap]}
horse: {concepts: [head, mane, legs, tail]}
house: {concepts: [roof, windows, door]}
kettle: {concepts: [spout, handle, lid, body]}
keyboard: {concepts: [letter keys, space bar, number pad], phrase: computer keyboard}
knives: {concepts: [blade, handle], phrase: knife}
lamp_shade: {concepts: [top rim, fabric cover, bottom rim], phrase: lampshade}
laptop: {concepts: [screen, keyboard, touchpad], phrase: laptop computer, synonyms: [notebook computer]}
marker: {concepts: [felt tip, cap, barrel], phrase: marker pen}
monitor: {concepts: [screen, bezel, stand], phrase: computer monitor}
mop: {concepts: [head, pole], phrase: floor mop}
mouse: {concepts: [buttons, scroll wheel, palm rest], phrase: computer mouse}
mug: {concepts: [handle, rim, body], phrase: coffee mug, synonyms: [cup]}
notebook: {concepts: [cover, spiral binding, pages], phrase: paper notebook}
oven: {concepts: [door window, door handle, knobs], phrase: kitchen oven, synonyms: [stove]}
pan: {concepts: [handle, rim, cooking surface], phrase: frying pan, synonyms: [skillet]}
paper_clip: {concepts: [outer loop, inner loop]}
pen: {concepts: [tip, pocket clip, barrel], phrase: ballpoint pen, synonyms: [ballpoint]}
pencil: {concepts: [sharpened tip, shaft, eraser]}
# The name has one meaning, and DINOv2 does not place photos of people near drawings of them.
person: {concepts: [hair, face, torso, legs], synonyms: [people, human], checked: false}
postit_notes: {concepts: [top sheet, curled corner], phrase: pad of sticky notes, synonyms: [sticky notes, post it]}
printer: {concepts: [paper tray, control panel, lid], phrase: office printer}
push_pin: {concepts: [needle, head], synonyms: [thumbtack, drawing pin]}
rabbit: {concepts: [ears, face, paws, tail], synonyms: [bunny]}
radio: {concepts: [speaker grille, knobs, antenna, tuning dial]}
refrigerator: {concepts: [doors, handles, side panel], synonyms: [fridge]}
ruler: {concepts: [tick marks, numbers], phrase: measuring ruler}
scissors: {concepts: [blades, finger loops, pivot], phrase: pair of scissors}
screwdriver: {concepts: [tip, shaft, handle]}
sheep: {concepts: [fleece, face, ears, legs]}
shelf: {concepts: [boards, side panels], phrase: shelving unit, synonyms: [shelves, bookshelf, bookcase]}
sink: {concepts: [basin, faucet, drain], synonyms: [washbasin]}
sneakers: {concepts: [laces, soles, toe caps], phrase: pair of sneakers, synonyms: [trainers, running shoes]}
soda: {concepts: [top, label, base], phrase: can of soda, synonyms: [soda can]}
speaker: {concepts: [woofer, tweeter, cabinet], phrase: loudspeaker}
spoon: {concepts: [bowl, handle]}
strawberry: {concepts: [leaves, flesh]}
table: {concepts: [tabletop, legs], synonyms: [dining table]}
telephone: {concepts: [handset, keypad, cord], phrase: desk telephone, synonyms: [desk phone]}
toothbrush: {concepts: [bristles, neck, handle]}
toys: {concepts: [head, torso, legs], phrase: toy figure}
trash_can: {concepts: [lid, rim, body], synonyms: [garbage can, rubbish bin, dustbin, wastebasket]}
truck: {concepts: [cab, wheels, cargo bed], synonyms: [lorry]}
tv: {concepts: [screen, bezel, stand], phrase: television, synonyms: [television set]}
webcam: {concepts: [lens, housing, mount], synonyms: [web camera]}
